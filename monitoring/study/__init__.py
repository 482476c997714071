"""Model comparisons, driven by recipes."""
