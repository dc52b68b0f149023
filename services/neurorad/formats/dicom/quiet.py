"""Keeping pydicom's complaints, which quote header values, out of warnings, logs and errors."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from neurorad.formats.files import refusing

DAMAGED = "A DICOM file is cut off or damaged; copy or export the series again."

_LOCK = Lock()  # warning filters and loggers belong to the process, not to a thread


@contextmanager
def quiet_pydicom() -> Iterator[None]:
    logger = logging.getLogger("pydicom")
    with _LOCK, warnings.catch_warnings(action="ignore"), refusing(DAMAGED):
        before = logger.handlers, logger.propagate
        logger.handlers, logger.propagate = [logging.NullHandler()], False
        try:
            yield
        finally:
            logger.handlers, logger.propagate = before
