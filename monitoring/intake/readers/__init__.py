"""File readers: from bytes to typed columns."""
