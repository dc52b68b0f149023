import pytest

from neurorad.training import cache


@pytest.fixture(scope="session", autouse=True)
def feature_cache(tmp_path_factory):
    """Keep the tests' features out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setattr(cache, "user_cache_path", lambda _: folder)
        yield folder
