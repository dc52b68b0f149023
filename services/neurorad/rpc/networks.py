"""The network pipeline's maps, regions and coverage as messages."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, TypeVar

import numpy as np

from neurorad.core.errors import InputError
from neurorad.core.maps import MapKind, MapOrigin, Maps, Motion
from neurorad.core.regions import Coverage, Regions
from neurorad.rpc.arrays import Inbox, Outbox
from neurorad.rpc.messages import decode_numbers, encode_values
from neurorad.rpc.v1 import networks_pb2 as pb

Member = TypeVar("Member", bound=StrEnum)
_KINDS = {kind: pb.MapKind.Value(f"MAP_KIND_{kind.name}") for kind in MapKind}
_ORIGINS = {origin: pb.MapOrigin.Value(f"MAP_ORIGIN_{origin.name}") for origin in MapOrigin}


def send_maps(outbox: Outbox, maps: Maps) -> pb.Maps:
    entries = encode_origins(maps.origins)
    for entry, kind in zip(entries, maps.origins, strict=True):
        entry.image.CopyFrom(outbox.volume(maps.images[kind]))
    return pb.Maps(
        maps=entries,
        motion=encode_motion(maps.motion),
        mean_bold=outbox.volume(maps.mean_bold) if maps.mean_bold else None,
        concerns=maps.concerns,
        notes=maps.notes,
    )


async def receive_maps(inbox: Inbox[Any], maps: pb.Maps) -> Maps:
    return Maps(
        images={_member(_KINDS, entry.kind): await inbox.volume(entry.image) for entry in maps.maps},
        origins=decode_origins(maps.maps),
        motion=decode_motion(maps.motion),
        mean_bold=await inbox.volume(maps.mean_bold) if maps.HasField("mean_bold") else None,
        concerns=tuple(maps.concerns),
        notes=tuple(maps.notes),
    )


def send_regions(outbox: Outbox, regions: Regions) -> pb.Regions:
    return pb.Regions(labels=outbox.volume(regions.labels), names=regions.names)


async def receive_regions(inbox: Inbox[Any], regions: pb.Regions) -> Regions:
    return Regions(await inbox.volume(regions.labels), tuple(regions.names))


def encode_origins(origins: Mapping[MapKind, MapOrigin]) -> list[pb.Map]:
    return [pb.Map(kind=_KINDS[kind], origin=_ORIGINS[origin]) for kind, origin in origins.items()]


def decode_origins(maps: Iterable[pb.Map]) -> dict[MapKind, MapOrigin]:
    return {_member(_KINDS, entry.kind): _member(_ORIGINS, entry.origin) for entry in maps}


def encode_coverage(coverage: Coverage) -> list[pb.Coverage]:
    return [pb.Coverage(kind=_KINDS[kind], regions=encode_values(own)) for kind, own in coverage.items()]


def decode_coverage(coverage: Iterable[pb.Coverage]) -> Coverage:
    return {_member(_KINDS, entry.kind): decode_numbers(entry.regions) for entry in coverage}


def encode_motion(motion: Motion | None) -> pb.Motion | None:
    if motion is None:
        return None
    return pb.Motion(
        parameters=motion.parameters.ravel().tolist(),
        power_mm=motion.power_mm.tolist(),
        jenkinson_mm=motion.jenkinson_mm.tolist(),
    )


def decode_motion(motion: pb.Motion) -> Motion | None:
    if not motion.parameters:
        return None
    if len(motion.parameters) % 6:
        raise InputError(f"The motion has {len(motion.parameters)} parameters; it needs six for each volume.")
    parameters = np.array(motion.parameters).reshape(-1, 6)
    return Motion(parameters, np.array(motion.power_mm), np.array(motion.jenkinson_mm))


def _member(numbers: Mapping[Member, int], number: int) -> Member:
    for member, own in numbers.items():
        if own == number:
            return member
    raise InputError("A map has no kind or no origin; give both.")
