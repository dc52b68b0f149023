"""Predicting for the command line, here or through a gateway, and saving what comes back."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from neurorad.cli.output import check_table_target, print_json
from neurorad.core.bundle import DEFAULT_MODEL, unknown_model
from neurorad.core.errors import InputError, NeuroradError
from neurorad.core.layout import UNSTATED, Layout
from neurorad.core.model_info import ModelInfo
from neurorad.core.result import NOTICE, Result
from neurorad.core.study import Clinical
from neurorad.formats.cohort import Case, read_cohort
from neurorad.formats.images import read
from neurorad.formats.tables import write_table

_RESULTS = "results.csv"
_UNSAFE_IN_A_NAME = re.compile(r'[\x00-\x1f<>:"/\\|?*%]|^\.|[. ]$|(?i:(?<=^results)\.(?=csv$))')
_NO_SCAN = {"status": "no_scan", "messages": ["The flair cell is blank."]}
_SUMMARY = ("id", "status", "volume_ml", "count", "probability", "messages")


@dataclass(frozen=True)
class Predictor:
    predict: Callable[..., Result]
    model: ModelInfo

    @classmethod
    def open(cls, model: str | None, server: str | None, threads: int) -> Self:
        if server:
            from neurorad.client import Client

            client = Client(server)
            offered = client.models()
            chosen = next((one for one in offered if one.name == model or (one.default and not model)), None)
            if chosen is None:
                raise unknown_model(model or "", (one.name for one in offered))
            return cls(partial(client.predict, model=chosen.name), chosen)
        from neurorad.model import load_model

        local = load_model(model or DEFAULT_MODEL, threads=threads)
        return cls(local.predict, ModelInfo.of(local.bundle))

    def run(
        self, flair: Path, mask: Path | None, clinical: Clinical, out: Path | None, layout: Layout = UNSTATED
    ) -> tuple[Result, Path | None]:
        """Return one scan's result, and its report's path if `out` is given."""
        predict = partial(self.predict, flair=flair, mask=mask, clinical=clinical, **layout.to_fields())
        if out is None:
            return predict(), None
        from neurorad.report.files import check_folder, write_result

        check_folder(out, inputs=(flair, mask))
        result = predict()
        return result, write_result(out, result, read(flair, layout), self.model, clinical=clinical)

    def run_cohort(self, table: Path, out: Path | None, json: bool) -> None:
        """Print a row for each case. `out` gets a folder for each, and every value in results.csv."""
        from neurorad.cli.batch import exit_if_any_failed, run_cases
        from neurorad.report.files import mark_stale

        # Only the model's own variables leave the table: other columns may name the patient.
        variables = self.model.clinical
        names = [variable.name.casefold() for variable in variables]
        required = [variable.name for variable in variables if not variable.optional]

        def work(case: Case) -> dict[str, Any]:
            clinical = {name: case.values.get(name) for name in names}
            folder = out and out / _UNSAFE_IN_A_NAME.sub(lambda match: f"%{ord(match[0]):02X}", case.id)
            try:
                return self.run(case.require("flair"), case.mask, clinical, folder, case.layout)[0].to_dict()
            except NeuroradError:
                if folder:
                    mark_stale(folder)
                raise

        cohort = read_cohort(table, needs=("flair", *required), files=("flair", "mask"), variables=variables)
        scanned = [case for case in cohort.cases if case.flair]
        if not scanned:
            raise InputError("Every flair cell of the table is blank; give the path of each patient's scan.")
        if out:
            check_table_target(out / _RESULTS, table)
        outcomes = run_cases(scanned, work, "Predicting", cohort.problems)
        done = {one.id: one.answer or {"status": "failed", "messages": [one.error]} for one in outcomes}
        answers = [{"id": case.id, **done.get(case.id, _NO_SCAN)} for case in cohort.cases]
        rows = [_row(answer) for answer in answers]
        if out:
            write_table(out / _RESULTS, rows)
        if json:
            print_json(answers)
        else:
            write_table(sys.stdout, [{name: row.get(name) for name in _SUMMARY} for row in rows])
            print(NOTICE, file=sys.stderr)
        exit_if_any_failed(outcomes)


def _row(answer: dict[str, Any]) -> dict[str, object]:
    lesion, risk, model = (answer.get(key) or {} for key in ("lesion", "risk", "model"))
    return {
        "id": answer["id"],
        "status": answer["status"],
        **{name: lesion.get(name) for name in ("volume_ml", "count", "origin")},
        **{name: risk.get(name) for name in ("probability", "positive")},
        "messages": " ".join(answer["messages"]),
        "model": model.get("name"),
        "digest": model.get("digest"),
        **answer.get("features", {}),
    }
