"""The `riskwatch` command. Commands import their dependencies lazily, for fast startup."""
