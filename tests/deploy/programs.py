"""Running the outside programs that the deployment is tested with."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.conftest import unavailable

ROOT = Path(__file__).parents[2]
CHART = ROOT / "k8s/neurorad"


def found(program):
    return shutil.which(program) or unavailable(f"{program} is not installed; .ci/tools installs it")


def run(program, *arguments, **options):
    """Return the program's output, and fail with its complaint."""
    done = subprocess.run([found(program), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    return done.stdout


@contextmanager
def daemon(folder, program, **flags):
    """Run a program, with its log in `folder`. The keyword `a_b=c` is the flag `--a-b=c`."""
    command = [found(program), *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items())]
    with (folder / f"{program}.log").open("wb") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
