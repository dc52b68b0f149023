"""`neurorad serve`, with a segmenter that a test steers through files in the folder given first.

Each call adds a line to `calls`, waits while `hold` exists, fails if `fail` exists, and finds no lesion.
Warm-up waits while `cold` exists.
"""

import sys
import time
from pathlib import Path

import numpy as np

from neurorad.cli import main
from neurorad.core.volume import Mask, MaskOrigin
from neurorad.segmentation import service


def wait_while(file):
    while (folder / file).exists():
        time.sleep(0.01)


def segment(bundle, scan, runtime):
    with (folder / "calls").open("a") as calls:
        calls.write("call\n")
    wait_while("hold")
    if (folder / "fail").exists():
        raise KeyError((folder / "fail").read_text())
    return Mask(np.zeros(scan.image.geometry.shape, bool), scan.image.geometry, MaskOrigin.PREDICTED)


if __name__ == "__main__":
    folder = Path(sys.argv.pop(1))
    service.segment, service.warm_up = segment, lambda bundle, runtime: wait_while("cold")
    main()
