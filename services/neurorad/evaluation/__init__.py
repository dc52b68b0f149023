"""Statistics and reports, from arrays."""
