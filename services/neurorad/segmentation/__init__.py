"""Stage 2: find the lesions."""
