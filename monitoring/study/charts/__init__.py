"""Study-specific charts. Each takes aggregate values, never patient-level rows."""
