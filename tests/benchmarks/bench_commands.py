"""Each command from the shell and each endpoint, on a usual input and on ten times that"""

import csv
import os
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import httpx
import nibabel as nib
import numpy as np

import neurorad
from neurorad.formats.tables import write_table
from neurorad.launcher import running
from neurorad.settings import Settings
from tests.benchmarks.timing import command_cost, median_ms, print_table
from tests.viewer import Export, annotated, slices_of

_runs = count()


def shell(folder, *arguments, **variables):
    """Return a command's seconds and peak megabytes. `OUT` stands for a new path."""
    words = [str(folder / f"out{next(_runs)}.csv") if word == "OUT" else str(word) for word in arguments]
    variables = os.environ | {"XDG_CACHE_HOME": str(folder / f"cache{next(_runs)}"), **variables}
    variables["XDG_STATE_HOME"] = str(folder)
    seconds, _, megabytes = command_cost(*words, cwd=folder, env=variables)
    return [f"{seconds:.2f}", f"{megabytes:.0f}"]


def inputs(data, folder, times):
    """Write a real scan with each slice cut into `times`, and cohorts of `times` the usual size."""
    folder.mkdir()
    patient = data / "small-lesions" / "tabriz-106639"
    for name in ("flair", "mask"):
        image = nib.load(patient / f"{name}.nii.gz")
        voxels = np.repeat(np.asarray(image.dataobj), times, axis=2)
        affine = image.affine @ np.diag([1, 1, 1 / times, 1])
        nib.Nifti1Image(voxels, affine).to_filename(folder / f"{name}.nii.gz")

    with (data / "glioma" / "cohort.csv").open() as file:
        rows = list(csv.DictReader(file))[:: 10 // times]
    for row in rows:
        for name in ("flair", "mask"):
            (folder / "scans" / row["id"]).mkdir(parents=True, exist_ok=True)
            (folder / "scans" / row[name]).symlink_to(data.absolute() / "glioma" / row[name])
    sheet = [{name: row[name] for name in ("age", "grade3")} for row in rows]
    write_table(folder / "sheet.csv", ({"id": row["id"]} | own for row, own in zip(rows, sheet, strict=True)))
    paths = [{name: f"scans/{row[name]}" for name in ("flair", "mask")} for row in rows]
    write_table(folder / "cohort.csv", ({"id": n} | paths[n] | sheet[n] for n in range(len(rows))))

    rng = np.random.default_rng(0)
    values = (dict(zip("abcdefghijklmnopqrst", rng.normal(n % 2 / 4, 1, 20), strict=True)) for n in count())
    write_table(folder / "table.csv", ({"id": n, "y": n % 2} | next(values) for n in range(150 * times)))

    planes, lesion = slices_of(patient / "flair.nii.gz", patient / "mask.nii.gz")
    for number in range(times):
        for kind, export in (("originals", Export()), ("annotated", Export("inner"))):
            (own := folder / kind / f"p{number}").mkdir(parents=True)
            for index, plane in enumerate(planes):
                annotated(plane, lesion[index], export).save(own / f"{index}.png")
    return folder


COMMANDS = {
    "`predict --flair`; 20 and 200 slices": "predict --flair flair.nii.gz",
    "The same with `--out`": "predict --flair flair.nii.gz --out OUT",
    "`features`; the same scans": "features flair.nii.gz mask.nii.gz",
    "`cohort`; 8 and 80 patients": "cohort scans --table sheet.csv --out OUT",
    "`features --cohort`; the same": "features --cohort cohort.csv",
    "`predict --cohort`, with masks; the same": "predict --cohort cohort.csv --out OUT",
    "`evaluate`, which segments too; the same": "evaluate glioma-grade --cohort cohort.csv --out OUT",
    "`masks`; 1 and 10 patients of 20 pictures": "masks originals annotated --out OUT",
    "`stats`; 150 and 1,500 synthetic rows of 20": "stats --cohort table.csv --outcome y --out OUT",
}


def job(http, folder):
    with (folder / "flair.nii.gz").open("rb") as file:
        where = http.post("/v1/jobs", files={"flair": file}).raise_for_status().headers["location"]
    while http.get(where).json()["state"] != "done":
        sleep(0.02)


def endpoints(folders):
    start = perf_counter()
    with running(Settings(device="cpu", data_dir=folders[0] / "data", log_level="warning")) as addresses:
        print(f"`serve` is ready after {perf_counter() - start:.1f} s.\n")
        http = httpx.Client(base_url=addresses.rest_url)
        rest, grpc = neurorad.Client(addresses.rest_url), neurorad.Client(addresses.grpc_url)
        calls = {
            "`POST /v1/predict`": lambda folder: rest.predict(flair=folder / "flair.nii.gz"),
            "gRPC `Predict`": lambda folder: grpc.predict(flair=folder / "flair.nii.gz"),
            "`POST /v1/jobs`, until done with its report": lambda folder: job(http, folder),
        }
        rows = []
        for name, call in calls.items():
            start = perf_counter()
            call(folders[0])
            first_ms = 1000 * (perf_counter() - start)
            rows.append([name, first_ms, *(median_ms(lambda: call(one), 3) for one in folders)])  # noqa: B023
        for path in ("/v1/models", "/v1/jobs", "/readyz", "/"):
            rows.append([f"`GET {path}`", "", median_ms(lambda: http.get(path).raise_for_status()), ""])  # noqa: B023
    print_table(["Endpoint", "First call, ms", "20 slices, ms", "200 slices, ms"], rows)


def main(data):
    with TemporaryDirectory() as parent:
        usual, large = (inputs(data, Path(parent, str(times)), times) for times in (1, 10))
        predict, reho = COMMANDS["`predict --flair`; 20 and 200 slices"].split(), data / "abide-reho" / "reho"
        shell(usual, *predict)
        rows = [
            ["`--help`", *shell(usual, "--help"), "", ""],
            ["`doctor`", *shell(usual, "doctor"), "", ""],
            ["`demo`", *shell(usual, "demo"), "", ""],
            ["`predict --reho`", *shell(usual, "predict", "--reho", min(reho.absolute().iterdir())), "", ""],
            ["The first `predict` after installing", *shell(usual, *predict, NUMBA_CACHE_DIR=parent), "", ""],
        ]
        for name, command in COMMANDS.items():
            rows.append([name, *shell(usual, *command.split()), *shell(large, *command.split())])
        print_table(["Command", "Usual, s", "MB", "Ten times, s", "MB"], rows)
        endpoints([usual, large])
