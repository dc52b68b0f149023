"""`make bench`: every benchmark, or those named, as Markdown tables."""

import os
import platform
import sys
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    if not Path(os.environ.get("NEURORAD_TEST_DATA", "?")).is_dir():
        sys.exit("Set NEURORAD_TEST_DATA to the reference data folder (see docs/development.md).")
    print(f"{platform.platform()}, Python {platform.python_version()}, {os.cpu_count()} cores")
    known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    for name in sys.argv[1:] or known:
        benchmark = import_module(f"tests.benchmarks.bench_{name}")
        print(f"\n## {benchmark.__doc__}\n", flush=True)
        benchmark.main(Path(os.environ["NEURORAD_TEST_DATA"]))
