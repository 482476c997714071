"""The database. Rows are appended, and every read can be made as of a date."""
