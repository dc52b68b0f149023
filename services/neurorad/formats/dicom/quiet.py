"""Keeping pydicom's complaints, which quote header values, out of warnings, logs and errors."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from neurorad.formats.files import WARNING_FILTERS, refusing

DAMAGED = "A DICOM file is cut off or damaged; copy or export the series again."


@contextmanager
def quiet_pydicom() -> Iterator[None]:
    logger = logging.getLogger("pydicom")
    with WARNING_FILTERS, warnings.catch_warnings(action="ignore"), refusing(DAMAGED):
        before = logger.handlers, logger.propagate
        logger.handlers, logger.propagate = [logging.NullHandler()], False
        try:
            yield
        finally:
            logger.handlers, logger.propagate = before
