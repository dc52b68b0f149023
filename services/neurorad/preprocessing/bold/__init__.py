"""From a BOLD run to maps of ALFF and ReHo."""
