"""Reports for operators, hospitals and the public."""
