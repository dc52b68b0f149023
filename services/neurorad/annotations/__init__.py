"""Lesion masks from pictures on which someone has drawn."""
