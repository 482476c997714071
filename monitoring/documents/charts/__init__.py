"""Chart primitives and the colour theme."""
