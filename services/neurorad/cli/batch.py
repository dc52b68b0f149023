"""Running every case of a cohort, carrying on past the bad ones."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from neurorad.core.errors import NeuroradError
from neurorad.core.machine import available_cores
from neurorad.formats.cohort import Case

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Outcome(Generic[Answer]):
    id: str
    answer: Answer | None
    error: str = ""


def run_cases(
    cases: Sequence[Case],
    work: Callable[[Case], Answer],
    label: str,
    problems: str,
    at_once: int | None = None,
) -> list[Outcome[Answer]]:
    """Return each case's outcome in the table's order, one a core or `at_once`, with a progress bar."""
    if problems:
        print(f"{problems} Going on with the other rows.", file=sys.stderr)
    progress = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True))
    task = progress.add_task(label, total=len(cases))

    def attempt(case: Case) -> Outcome[Answer]:
        try:
            return Outcome(case.id, work(case))
        except NeuroradError as error:
            return Outcome(case.id, None, str(error))
        except Exception as error:  # a fault of ours on one scan must not lose the rest of a long run
            return Outcome(
                case.id,
                None,
                f"neurorad failed with {type(error).__name__}; run this case alone to see where.",
            )
        finally:
            progress.advance(task)

    with progress, ThreadPoolExecutor(at_once or available_cores()) as pool:
        return list(pool.map(attempt, cases))


def exit_if_any_failed(outcomes: Sequence[Outcome[Answer]]) -> None:
    """List the failed cases on standard error, and exit with 1, or with 2 if none worked."""
    if failed := [outcome for outcome in outcomes if outcome.error]:
        print(f"{len(failed)} of {len(outcomes)} cases failed:", file=sys.stderr)
        for outcome in failed:
            print(f"  {outcome.id}: {outcome.error}", file=sys.stderr)
        raise typer.Exit(2 if len(failed) == len(outcomes) else 1)
