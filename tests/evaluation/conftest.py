import json

import numpy as np
import pytest


@pytest.fixture(scope="module", params=["asah", "pima", "wdbc"])
def case(request, data):
    """A table of r-statistics, its outcome and R's values for it."""
    folder = data / "r-statistics"
    table = np.genfromtxt(folder / f"{request.param}.csv", delimiter=",", names=True, dtype=None)
    return table, table["y"] == 1, json.loads((folder / "expected.json").read_text())[request.param]
