"""The document model, with its formatters, charts and renderers."""
