"""Making bundles from recipes. The only part of neurorad that imports torch."""
