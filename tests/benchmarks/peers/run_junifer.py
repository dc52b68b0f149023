"""junifer's own ALFF and ReHo, from and to files as it runs them."""

import json
import os
import sys
import time
from pathlib import Path
from statistics import median

answers, sys.stdout = sys.stdout, sys.stderr

from junifer.markers.falff._junifer_falff import JuniferALFF  # noqa: E402
from junifer.markers.reho._junifer_reho import JuniferReHo  # noqa: E402
from junifer.pipeline import WorkDirManager  # noqa: E402

for line in sys.stdin:
    task, folder, repeats = json.loads(line)
    WorkDirManager(Path(folder))
    marker, arguments = (JuniferALFF(), (0.01, 0.1, 2.0)) if task == "alff" else (JuniferReHo(), ())
    times = []
    for _ in range(repeats):
        marker.compute.cache_clear()
        start = time.process_time()
        image, *_ = marker.compute(Path(folder, "bold.nii"), *arguments, mask_path=Path(folder, "mask.nii"))
        times.append(1000 * (time.process_time() - start))
    image.to_filename(Path(folder, f"{task}.nii"))
    print(json.dumps([median(times), None]), file=answers, flush=True)
os._exit(0)  # junifer's destructors log, which fails noisily at shutdown
