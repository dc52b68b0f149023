"""The images of the cluster test, made with buildah and without a registry."""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[2]
IMAGE = "localhost/neurorad"
DEBIAN, SANDBOX = "localhost/neurorad-debian:12-apt", "localhost/neurorad-sandbox:1"

# The next release: it differs in the bundle that it ships, as one after a retraining would.
_NEXT = f"""FROM {IMAGE}:current
USER 0
RUN cd /opt/neurorad/lib/*/site-packages/neurorad/models \\
 && sed -i 's/"description": "/&Retrained. /' */manifest.json
USER 10001:10001
"""
# A pod's first container only holds its namespaces open.
_SANDBOX = f"""FROM {IMAGE}:current
ENTRYPOINT ["sleep", "infinity"]
CMD []
"""


def build_all(archives):
    """Build from the working tree, and write each image into the folder `archives`."""
    base = os.environ.get("BASE") or _debian_with_python()
    build(f"{IMAGE}:current", ROOT / "deploy/Dockerfile", ROOT, "--target=cpu", f"--build-arg=BASE={base}")
    for name, recipe in ((f"{IMAGE}:next", _NEXT), (SANDBOX, _SANDBOX)):
        _build_text(name, recipe)
    for number, name in enumerate((f"{IMAGE}:current", f"{IMAGE}:next", SANDBOX)):
        _buildah("push", "--quiet", name, f"docker-archive:{archives}/{number}.tar:{name}")


def build(name, dockerfile, context, *options):
    """Build an image, with this machine's package index and its certificate authority."""
    options = [*options, "--isolation=chroot", "--layers", f"--file={dockerfile}", f"--tag={name}"]
    if index := os.environ.get("PIP_INDEX_URL"):
        options.append(f"--build-arg=PIP_INDEX_URL={index}")
    if authority := os.environ.get("PIP_CERT"):
        options += [f"--volume={authority}:/run/pip-ca.pem:ro", "--build-arg=PIP_CERT=/run/pip-ca.pem"]
    _buildah("build", *options, context)


def _build_text(name, recipe, prepare=lambda folder: None):
    with TemporaryDirectory() as context:
        prepare(Path(context))
        Path(context, "Dockerfile").write_text(recipe)
        _buildah("build", "--isolation=chroot", "--layers", "--quiet", f"--tag={name}", context)


def _debian_with_python():
    def bootstrap(folder):
        packages = "--include=ca-certificates,libstdc++6,python3-venv"
        subprocess.run(["mmdebstrap", "--variant=apt", packages, "bookworm", folder / "root.tar"], check=True)

    if subprocess.run(["buildah", "inspect", "--type=image", DEBIAN], capture_output=True).returncode:
        _build_text(
            DEBIAN, "FROM scratch\nADD root.tar /\nENV PATH=/usr/sbin:/usr/bin:/sbin:/bin\n", bootstrap
        )
    return DEBIAN


def _buildah(*arguments):
    subprocess.run(["buildah", *arguments], check=True)
