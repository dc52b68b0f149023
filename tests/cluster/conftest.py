import os

# These tests install and delete things, so they run only on the cluster that `make cluster-test` makes.
collect_ignore_glob = [] if "CLUSTER_FOLDER" in os.environ else ["test_*.py"]
