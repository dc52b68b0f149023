"""`neurorad serve`, with a segmenter that a test steers through files in the folder given first.

Each call adds a line to `calls`, waits while `hold` exists, works in steps while `long` exists, fails if
`fail` exists, ends the process if `crash` exists, and finds no lesion.
Warm-up waits while `cold` exists. While `broken` exists, calls and warm-up both fail.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

from neurorad.cli import main
from neurorad.core.progress import checkpoint
from neurorad.core.volume import Mask, MaskOrigin
from neurorad.segmentation import service


def wait_while(file, step=lambda: None):
    while (folder / file).exists():
        step()
        time.sleep(0.01)


def fail_if(file):
    if (folder / file).exists():
        raise KeyError((folder / file).read_text())


def warm_up(bundle, runtime):
    wait_while("cold")
    fail_if("broken")


def segment(bundle, scan, runtime):
    with (folder / "calls").open("a") as calls:
        calls.write("call\n")
    wait_while("hold")
    wait_while("long", checkpoint)
    fail_if("fail")
    fail_if("broken")
    if (folder / "crash").exists():
        os._exit(9)
    return Mask(np.zeros(scan.image.geometry.shape, bool), scan.image.geometry, MaskOrigin.PREDICTED)


if __name__ == "__main__":
    folder = Path(sys.argv.pop(1))
    service.segment, service.warm_up = segment, warm_up
    main()
