"""Bundles on a volume or in an object store, copied here by digest."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from threading import Lock

import fsspec

from neurorad.core.bundle import MANIFEST, Bundle, digest_of
from neurorad.core.errors import InputError, UnavailableError


class ModelRepository:
    """A folder of bundles at a path or an fsspec URL. The names of its subfolders mean nothing.

    A bundle is served from a checked copy, so nothing that later happens at `url` can change it.
    """

    def __init__(self, url: str) -> None:
        try:
            self._files, self._root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError):
            raise InputError("model_store must be a path, or a URL such as s3://bucket/models.") from None
        self._copies: dict[str, Bundle] = {}
        self._copying = Lock()

    def fetch(self, digest: str) -> Bundle | None:
        """Return the bundle with that digest, or None if the repository has none."""
        if digest in self._copies:  # without the lock, which another bundle's download may hold
            return self._copies[digest]
        with self._copying:
            if digest not in self._copies and (source := self._find(digest)):
                self._copies[digest] = self._copy(source, digest)
            return self._copies.get(digest)

    def _find(self, digest: str) -> str | None:
        with _reaching():
            for manifest in self._files.glob(f"{self._root}/*/{MANIFEST}"):
                if digest_of(self._files.cat_file(manifest)) == digest:
                    return str(manifest).removesuffix(f"/{MANIFEST}")
        return None

    def _copy(self, source: str, digest: str) -> Bundle:
        folder = Path(mkdtemp(prefix="model-"))

        def download(file: str) -> None:
            with _reaching():
                self._files.get_file(f"{source}/{file}", str(folder / file))

        try:
            download(MANIFEST)
            bundle = Bundle.open(folder)
            if bundle.digest != digest:
                raise UnavailableError("A bundle in the model store changed while it was read; try again.")
            for file in bundle.serving_files:
                download(file)
                bundle.read(file)
        except BaseException:
            rmtree(folder)
            raise
        return bundle


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each kind of store has its own, and their text may hold a signed URL
        raise UnavailableError(
            f"The model store cannot be read ({type(error).__name__}); check its address, its credentials "
            "and that the bundle is whole."
        ) from None
