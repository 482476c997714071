"""Risk models: how they are fitted, what they predict, and how they are saved."""
