"""Scans and masks as a stream of messages: the first describes the arrays, and `data` carries them."""

from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sequence
from math import prod
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from neurorad.core.errors import InputError
from neurorad.core.geometry import Geometry
from neurorad.core.scan import Head, Scan
from neurorad.core.volume import Mask, Volume
from neurorad.rpc.admission import Reserve
from neurorad.rpc.files import CHUNK_BYTES
from neurorad.rpc.messages import decode_origin, encode_origin
from neurorad.rpc.v1 import types_pb2 as pb


class Carrier(Protocol):
    data: bytes


Message = TypeVar("Message", bound=Carrier)
Other = TypeVar("Other")


class Outbox:
    """Describes arrays, and keeps them to send in the order that they were described."""

    def __init__(self) -> None:
        self._arrays: list[NDArray[Any]] = []

    def scan(self, scan: Scan) -> pb.Scan:
        return pb.Scan(
            levels=self.volume(scan.levels),
            air=scan.air,
            brain=scan.brain,
            head=pb.Head(low_mm=scan.head.low_mm, high_mm=scan.head.high_mm, centre_mm=scan.head.centre_mm),
            source=_encode_geometry(scan.source),
            mask=self.mask(scan.mask) if scan.mask else None,
            concerns=scan.concerns,
            notes=scan.notes,
        )

    def volume(self, volume: Volume) -> pb.Volume:
        uint16 = volume.voxels.dtype == np.uint16
        self._arrays.append(np.ascontiguousarray(volume.voxels, "<u2" if uint16 else "<f4"))
        return pb.Volume(
            geometry=_encode_geometry(volume.geometry),
            nominal=volume.nominal,
            pictures=volume.pictures,
            uint16=uint16,
        )

    def mask(self, mask: Mask) -> pb.Mask:
        self._arrays.append(np.packbits(mask.voxels))
        return pb.Mask(geometry=_encode_geometry(mask.geometry), origin=encode_origin(mask.origin))

    def stream(self, first: Message) -> Iterator[Message]:
        """Yield `first` with the first chunk, and then a message of its type for each further chunk."""
        message = first
        for array in self._arrays:
            content = array.reshape(-1).view(np.uint8)
            for start in range(0, content.size, CHUNK_BYTES):
                message.data = content[start : start + CHUNK_BYTES].tobytes()
                yield message
                message = type(first)()


class Inbox(Generic[Message]):
    """Reads arrays from a stream in the order sent. Sizes are checked before memory is taken."""

    def __init__(self, first: Message, rest: AsyncIterator[Message], reserve: Reserve) -> None:
        self.first = first
        self._rest, self._reserve = rest, reserve
        self._unread = memoryview(first.data)

    @classmethod
    async def open(cls, messages: AsyncIterable[Message], reserve: Reserve) -> Self:
        rest = aiter(messages)
        return cls(await first_of(rest), rest, reserve)

    async def scan(self, scan: pb.Scan) -> Scan:
        levels = await self.volume(scan.levels)
        if not scan.brain > scan.air:
            raise InputError("The scan's brain level is not above its air level.")
        head = Head(_triple(scan.head.low_mm), _triple(scan.head.high_mm), _triple(scan.head.centre_mm))
        mask = await self.mask(scan.mask) if scan.HasField("mask") else None
        source = _decode_geometry(scan.source)
        return Scan(levels, head, source, mask, tuple(scan.concerns), tuple(scan.notes), scan.air, scan.brain)

    async def volume(self, volume: pb.Volume) -> Volume:
        grid, kind = _decode_geometry(volume.geometry), np.dtype("<u2" if volume.uint16 else "<f4")
        content = await self._take(kind.itemsize * prod(grid.shape))
        return Volume(content.view(kind).reshape(grid.shape), grid, volume.nominal, volume.pictures)

    async def mask(self, mask: pb.Mask) -> Mask:
        grid = _decode_geometry(mask.geometry)
        count = prod(grid.shape)
        self._reserve(count)
        voxels = np.unpackbits(await self._take((count + 7) // 8), count=count)
        return Mask(voxels.view(np.bool_).reshape(grid.shape), grid, decode_origin(mask.origin))

    async def close(self) -> None:
        """Wait for the end of the stream, which must hold nothing more."""
        if self._unread or await anext(self._rest, None) is not None:
            raise InputError("The stream holds more data than its first message describes.")

    async def _take(self, size: int) -> NDArray[np.uint8]:
        self._reserve(size)
        content = np.empty(size, np.uint8)
        filled = 0
        while filled < size:
            if not self._unread:
                if (message := await anext(self._rest, None)) is None:
                    raise InputError("The stream holds less data than its first message describes.")
                self._unread = memoryview(message.data)
            piece, self._unread = self._unread[: size - filled], self._unread[size - filled :]
            content.data[filled : filled + len(piece)] = piece
            filled += len(piece)
        return content


async def first_of(messages: AsyncIterator[Other]) -> Other:
    if (first := await anext(messages, None)) is None:
        raise InputError("The stream holds no message.")
    return first


def _encode_geometry(geometry: Geometry) -> pb.Geometry:
    return pb.Geometry(shape=geometry.shape, affine=geometry.affine.ravel().tolist())


def _decode_geometry(geometry: pb.Geometry) -> Geometry:
    if len(geometry.affine) != 16:
        raise InputError(f"An affine has {len(geometry.affine)} numbers; it needs 16.")
    return Geometry(_triple(geometry.shape), np.array(geometry.affine).reshape(4, 4))


def _triple(values: Sequence[Other]) -> tuple[Other, Other, Other]:
    if len(values) != 3:
        raise InputError(f"A shape or a position has {len(values)} numbers; it needs 3.")
    return values[0], values[1], values[2]
