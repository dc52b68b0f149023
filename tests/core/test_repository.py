import shutil
import tempfile

import fsspec
import pytest

from neurorad.core.bundle import Bundle, ModelStore
from neurorad.core.errors import BundleError, InputError, UnavailableError, UnknownModelError
from neurorad.settings import Settings


@pytest.fixture
def versions(tmp_path, monkeypatch):
    """Two later versions of the default model, side by side."""
    (copies := tmp_path / "copies").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(copies))
    shipped = ModelStore().by_name("flair-lesions")
    return [
        Bundle.seal(
            shutil.copytree(shipped.folder, tmp_path / "store" / version),
            shipped.manifest.model_copy(update={"description": version}),
        )
        for version in ("first", "second")
    ]


def opened(url, *pinned):
    return Settings(model_store=str(url), model_digests=[bundle.digest for bundle in pinned]).open_models()


@pytest.mark.parametrize("remote", [False, True])
def test_a_name_stands_for_the_pinned_version_and_any_other_is_found_by_digest(versions, tmp_path, remote):
    url = tmp_path / "store"
    if remote:
        url = f"memory://{tmp_path.name}/models"
        fsspec.filesystem("memory").put(str(tmp_path / "store"), url, recursive=True)
    first, second = versions
    assert opened(url).by_name("flair-lesions") not in versions
    store = opened(url, first)
    assert store.by_name("flair-lesions") == first
    assert store.by_digest(second.digest).read("segmenter.onnx") == second.read("segmenter.onnx")
    with pytest.raises(UnknownModelError):
        store.by_digest("sha256:" + "0" * 64)


def test_a_fetched_bundle_outlives_its_source(versions, tmp_path):
    store = opened(tmp_path / "store", versions[0])
    store.bundles()
    shutil.rmtree(tmp_path / "store")
    assert store.by_name("flair-lesions").read("segmenter.onnx")


def test_altered_or_missing_weights_are_refused_and_leave_no_copy(versions, tmp_path):
    altered, incomplete = versions
    (altered.folder / "segmenter.onnx").write_bytes(b"altered")
    (incomplete.folder / "segmenter.onnx").unlink()
    with pytest.raises(BundleError, match="does not match its checksum"):
        opened(tmp_path / "store", altered).bundles()
    with pytest.raises(UnavailableError, match="that the bundle is whole"):
        opened(tmp_path / "store", incomplete).bundles()
    assert not list((tmp_path / "copies").iterdir())


def test_an_unknown_kind_of_store_gets_one_sentence():
    with pytest.raises(InputError, match="model_store must be a path"):
        opened("nowhere://models")
