"""Durable jobs: what arrives is stored, analysed under a lease, and delivered until it is taken."""
