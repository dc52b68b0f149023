"""A scan to try the product on, made without any patient's data."""
