"""The types that every stage shares. Nothing here imports another part of neurorad."""
