"""Each peer in a virtual environment of its own under `.venv-peers/`, installed on first use."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[2] / ".venv-peers"

# The arguments of each `pip install`, in turn. PyRadiomics builds from source, and only against NumPy 1.
INSTALLS = {
    "pyradix": [["pyradix-radiomics==0.1.1"]],
    "pyradiomics": [
        ["numpy<2", "versioneer", "setuptools", "wheel"],
        ["--no-build-isolation", "numpy<2", "pyradiomics==3.0.1"],
    ],
    "pictologics": [["pictologics==0.9.0"]],
    "junifer": [["junifer==0.0.8"]],
}
ONE_THREAD = dict.fromkeys(
    (f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "RAYON", "NUMBA", "PICTOLOGICS")), "1"
)


class PeerError(Exception):
    """A peer cannot be installed or run here."""


def _base_python(name):
    if name != "pictologics" or sys.version_info >= (3, 12):
        return sys.executable
    if found := os.environ.get("PYTHON312") or shutil.which("python3.12"):
        return found
    raise PeerError("it needs Python 3.12; put python3.12 on PATH, or its path in PYTHON312")


def _installed(name):
    folder = ROOT / name
    python, done = folder / "bin" / "python", folder / ".installed"
    if not done.exists():
        print(f"Installing {name} into {ROOT.name}/...", file=sys.stderr)
        commands = [[_base_python(name), "-m", "venv", folder]]
        commands += [[python, "-m", "pip", "install", *arguments] for arguments in INSTALLS[name]]
        for command in commands:
            try:
                subprocess.run(command, check=True, capture_output=True, text=True)
            except (OSError, subprocess.CalledProcessError) as error:
                reason = (getattr(error, "stderr", "") or str(error)).strip().splitlines()[-1]
                raise PeerError(f"it could not be installed ({reason})") from None
        done.touch()
    return python


@contextmanager
def peer(name, arguments):
    """Start a peer, and yield a function from a task, a scan file and repeats to CPU ms and values."""
    # Pictologics then compiles only what it is asked for, in the untimed first call.
    environment = os.environ | ONE_THREAD | {"PICTOLOGICS_DISABLE_WARMUP": "1", "PYTHONPATH": ""}
    command = [_installed(name), HERE / f"run_{name}.py", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:

        def ask(task, path, repeats):
            print(json.dumps([task, str(path), repeats]), file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise PeerError("it stopped with the error above")
            return json.loads(answer)

        yield ask
