import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_committed_stubs_are_those_of_the_protos(tmp_path):
    subprocess.run([sys.executable, ROOT / "protos/generate.py", tmp_path], check=True)
    committed = {path.name: path.read_text() for path in (ROOT / "services/neurorad/rpc/v1").glob("*_pb2*")}
    assert committed == {path.name: path.read_text() for path in tmp_path.iterdir()}, "run protos/generate.py"
