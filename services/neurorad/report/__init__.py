"""Results as files for people: a self-contained HTML page, JSON and the mask."""
