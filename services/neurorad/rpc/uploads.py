"""A study's files as `FileChunk` messages, for the gateway's callers and for preprocessing alike."""

from collections.abc import Iterable, Iterator
from typing import Any

from neurorad.core.errors import InputError
from neurorad.core.inputs import ROLES
from neurorad.core.layout import LAYOUT_FIELDS
from neurorad.rpc.files import CHUNK_BYTES, Part, Spool
from neurorad.rpc.v1.types_pb2 import FileChunk, ImageRole

_NUMBERS = {role: ImageRole.Value(f"IMAGE_ROLE_{role.upper()}") for role in ROLES}
_ROLES = {number: role for role, number in _NUMBERS.items()}


def batches(parts: Iterable[Part]) -> Iterator[list[FileChunk]]:
    """Yield the chunks of one message at a time. Small files, such as DICOM slices, share a message."""
    batch: list[FileChunk] = []
    size = 0
    layout: dict[str, Any] = {}  # rides on the next chunk
    for part in parts:
        if part.role in LAYOUT_FIELDS:
            layout[part.role] = b"".join(part.chunks()).decode()
            continue
        for index, data in enumerate(part.chunks()):
            if size + len(data) > CHUNK_BYTES:
                yield batch
                batch, size = [], 0
            batch.append(FileChunk(role=_NUMBERS[part.role], data=data, continues=index > 0, **layout))
            layout = {}
            size += len(data)
    yield batch


def store(chunks: Iterable[FileChunk], spool: Spool) -> None:
    for chunk in chunks:
        if (role := _ROLES.get(chunk.role)) is None:
            raise InputError(f"A file has no role; say which of {', '.join(ROLES)} it is.")
        for field in LAYOUT_FIELDS:
            spool.describe(field, getattr(chunk, field))
        if not chunk.continues:
            spool.start(role)
        spool.write(role, chunk.data)
