"""Input and prediction drift for each hospital: the latest twelve months against the reference."""
