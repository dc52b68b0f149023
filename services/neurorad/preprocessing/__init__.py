"""Stage 1: check, orient and normalise a scan."""
