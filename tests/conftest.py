import os
from pathlib import Path

import pytest
from hypothesis import settings

if "PYTEST_XDIST_WORKER" in os.environ:  # thread pools that spin would starve the other worker
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

pytest_plugins = ["tests.stack", "tests.networks"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def unavailable(reason):
    """Skip on a user's machine; in CI everything must be there."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def data():
    """The folder of public reference data."""
    folder = os.environ.get("NEURORAD_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        unavailable("NEURORAD_TEST_DATA does not name the reference data folder (see docs/development.md)")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def synthetic():
    """The generated FLAIR and the mask of its lesion."""
    from neurorad.demo.synthetic import synthetic_flair

    return synthetic_flair()
