"""Brain MRI to lesion mask, radiomic features and an explained risk. For research use only."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from neurorad.client import Client
    from neurorad.core.errors import InputError, NeuroradError
    from neurorad.core.result import NetworkResult, Result
    from neurorad.core.timeseries import TimeSeries
    from neurorad.core.volume import Mask, Volume
    from neurorad.model import Model, load_model
    from neurorad.radiomics import extract_features, extract_rows
    from neurorad.reading import read
    from neurorad.resting import alff, reho
    from neurorad.studies import Run, evaluate, train

__all__ = [
    "Client",
    "InputError",
    "Mask",
    "Model",
    "NetworkResult",
    "NeuroradError",
    "Result",
    "Run",
    "TimeSeries",
    "Volume",
    "alff",
    "evaluate",
    "extract_features",
    "extract_rows",
    "load_model",
    "read",
    "reho",
    "train",
]

# Each name loads on first use, so that a command or a service imports only what it runs.
_MODULES = {
    "Client": "client",
    "InputError": "core.errors",
    "Mask": "core.volume",
    "Model": "model",
    "NetworkResult": "core.result",
    "NeuroradError": "core.errors",
    "Result": "core.result",
    "Run": "studies",
    "TimeSeries": "core.timeseries",
    "Volume": "core.volume",
    "alff": "resting",
    "evaluate": "studies",
    "extract_features": "radiomics",
    "extract_rows": "radiomics",
    "load_model": "model",
    "read": "reading",
    "reho": "resting",
    "train": "studies",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'neurorad' has no attribute {name!r}")
    return getattr(import_module(f"neurorad.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
