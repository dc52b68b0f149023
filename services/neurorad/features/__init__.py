"""Stage 3: measure the lesions."""
