"""The domain types and settings that every other package shares."""
