"""One module per monitor. Each defines `MONITOR`, and may define `FINDING_KINDS`."""
