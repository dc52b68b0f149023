"""Regenerate the Python stubs from the .proto files: `python protos/generate.py [FOLDER]`."""

import re
import subprocess
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

PROTOS = Path(__file__).resolve().parent
STUBS = PROTOS.parent / "services/neurorad/rpc/v1"

# protoc names modules after the proto package, neurorad.v1, but the stubs live in neurorad.rpc.v1.
MODULE = re.compile(r"\bneurorad\.v1(?= import|\.\w+_pb2)")


def generate(target: Path) -> None:
    scripts = Path(sysconfig.get_path("scripts"))
    with TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={PROTOS}"]
        command += [f"--plugin={scripts / f'protoc-gen-{plugin}'}" for plugin in ("mypy", "mypy_grpc")]
        command += [f"--{kind}_out={scratch}" for kind in ("python", "grpc_python")]
        command += [f"--{kind}_out=quiet:{scratch}" for kind in ("mypy", "mypy_grpc")]
        subprocess.run([*command, *sorted(PROTOS.glob("neurorad/v1/*.proto"))], check=True)

        for stale in target.glob("*_pb2*"):
            stale.unlink()
        for stub in Path(scratch, "neurorad/v1").iterdir():
            if not stub.name.startswith(("types_pb2_grpc", "networks_pb2_grpc")):  # these have no service
                (target / stub.name).write_text(MODULE.sub("neurorad.rpc.v1", stub.read_text()))


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if sys.argv[1:] else STUBS)
