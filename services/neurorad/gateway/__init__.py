"""The public face of the four stages: REST and gRPC, hosted by BentoML."""
