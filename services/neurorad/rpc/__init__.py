"""gRPC plumbing that the five services share."""
