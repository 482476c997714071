"""Sequential tests of each live model's fit."""
