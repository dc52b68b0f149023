"""A bundle on its way from the gateway to a stage that lacks it.

In a rolling upgrade, old gateways meet new stages and the reverse, and each image ships only its own bundles.
"""

import asyncio
from collections.abc import AsyncIterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc

from neurorad.core.bundle import MANIFEST, Bundle
from neurorad.core.errors import BundleError
from neurorad.rpc.admission import Reserve
from neurorad.rpc.files import Part
from neurorad.rpc.v1.models_pb2 import OfferRequest
from neurorad.rpc.v1.models_pb2_grpc import ModelsServiceStub

_TIMEOUT_S = 30.0


async def offer(channel: grpc.aio.Channel, bundle: Bundle) -> None:
    await ModelsServiceStub(channel).Offer(_pieces(bundle), timeout=_TIMEOUT_S)


def _pieces(bundle: Bundle) -> Iterator[OfferRequest]:
    for file in (MANIFEST, *bundle.serving_files):
        for data in Part(file, bundle.folder / file).chunks():
            yield OfferRequest(model_digest=bundle.digest, file=file, data=data)


async def receive(pieces: AsyncIterable[OfferRequest], reserve: Reserve) -> Bundle:
    """Return the bundle that was offered, checked against its digest."""
    from neurorad.core.repository import ModelRepository

    digest = ""
    with TemporaryDirectory(prefix="offer-") as parent:
        (folder := Path(parent, "bundle")).mkdir()
        async for piece in pieces:
            digest = digest or piece.model_digest
            if (folder / piece.file).parent != folder or piece.file == "..":
                raise BundleError("A file of the bundle has a name that leads out of it.")
            reserve(len(piece.data))
            with (folder / piece.file).open("ab") as file:
                file.write(piece.data)
        if bundle := await asyncio.to_thread(ModelRepository(parent).fetch, digest):
            return bundle
    raise BundleError("The bundle does not match its digest.")
