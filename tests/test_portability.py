"""What a researcher runs needs nothing that only POSIX systems have. The servers may."""

import ast
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import grimp
import pytest

COMMANDS = ("predict", "features", "cohort", "masks", "stats", "train", "evaluate", "atlas")
# The standard library's "Unix-specific services".
POSIX_MODULES = ("fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty")
# Names that Windows has too. Look at Python's documentation before adding one.
PORTABLE = {
    "os": {"PathLike", "cpu_count", "environ", "fsencode", "fspath", "getpid", "name", "path", "strerror"}
    | {"dup", "dup2", "fdopen", "scandir", "utime", "walk"},
    "signal": {"SIGINT", "SIG_IGN", "signal"},
}
WHERE_PRESENT = {"neurorad.core.machine: os.sched_getaffinity"}


@pytest.fixture(scope="module")
def modules():
    """Every module of ours that the commands or the Python API can import, inside functions too."""
    graph = grimp.build_graph("neurorad", cache_dir=None)
    starts = ["neurorad", *(f"neurorad.cli.{command}" for command in COMMANDS)]
    return sorted(set(starts).union(*map(graph.find_upstream_modules, starts)))


def test_they_import_without_the_posix_modules(modules):
    code = (
        f"import importlib, sys; sys.modules.update(dict.fromkeys({POSIX_MODULES}))\n"
        "for name in ['neurorad.cli', *sys.argv[1:]]: importlib.import_module(name)"
    )
    done = subprocess.run([sys.executable, "-c", code, *modules], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {"neurorad.training.run", "neurorad.annotations.recovery", "neurorad.client"} <= set(modules)


def unportable(node):
    match node:
        case ast.Attribute(ast.Name(module), name) if module in PORTABLE and name not in PORTABLE[module]:
            yield f"{module}.{name}"
        case ast.ImportFrom(module, names) if module in (*PORTABLE, *POSIX_MODULES):
            yield from (f"{module}.{one.name}" for one in names if one.name not in PORTABLE.get(module, ()))
        case ast.Import(names):
            yield from (one.name for one in names if one.name in POSIX_MODULES)
        case ast.keyword("preexec_fn" | "pass_fds" | "process_group" | "start_new_session" as name):
            yield name
        case ast.Constant("fork" | "forkserver" as name):
            yield name
        case ast.Call(ast.Attribute(attr="read_text" | "write_text" as name), arguments, keywords):
            if len(arguments) + len(keywords) < (2 if name == "write_text" else 1):
                yield f"{name} without an encoding, which on Windows is not UTF-8"


def test_they_make_no_posix_only_call(modules):
    found = {
        f"{module}: {use}"
        for module in modules
        for node in ast.walk(ast.parse(Path(find_spec(module).origin).read_bytes()))
        for use in unportable(node)
    }
    assert found == WHERE_PRESENT
