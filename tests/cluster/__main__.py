"""`python -m tests.cluster COMMAND`: build the images, and run COMMAND beside a one-node cluster.

The cluster has namespaces of its own, with no route out, and ends with the command. Needs root.
"""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from tests.cluster.images import build_all
from tests.cluster.node import node
from tests.deploy.control_plane import control_plane

STATE = "CLUSTER_FOLDER"


def outside(command):
    folder = Path(mkdtemp(prefix="neurorad-cluster-"))
    (folder / "images").mkdir()
    build_all(folder / "images")
    private = ["unshare", "--mount", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
    again = [sys.executable, "-m", "tests.cluster", *command]
    status = subprocess.run([*private, *again], env=os.environ | {STATE: str(folder)}).returncode
    # Control groups belong to the machine. Only those of containers that have ended can be removed.
    for pattern in ("*/k8s.io/*/", "*/k8s.io", "k8s.io/*/", "k8s.io"):
        for group in Path("/sys/fs/cgroup").glob(pattern):
            with suppress(OSError):
                group.rmdir()
    for large in ("images", "containerd"):
        shutil.rmtree(folder / large, ignore_errors=True)
    if status:
        print(f"The cluster's logs are in {folder}.", file=sys.stderr)
    else:
        shutil.rmtree(folder)
    return status


def inside(folder, command):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with control_plane(folder) as kubernetes, node(folder, kubernetes):
        return subprocess.run(command, env=os.environ | {"KUBECONFIG": str(kubernetes.kubeconfig)}).returncode


if __name__ == "__main__":
    # The first process of its own PID namespace is the one that `outside` started.
    is_inside = os.getpid() == 1 and STATE in os.environ
    sys.exit(inside(Path(os.environ[STATE]), sys.argv[1:]) if is_inside else outside(sys.argv[1:]))
