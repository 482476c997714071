"""The expression language of derived fields, exclusions and filters."""
