"""Measurements and risks as messages. Numbers stay doubles and keep their order."""

from collections.abc import Iterable, Mapping

from neurorad.core.errors import InputError
from neurorad.core.result import Features, Measurements, Risk
from neurorad.core.volume import MaskOrigin
from neurorad.rpc.v1 import types_pb2 as pb


def encode_values(values: Mapping[str, float | None]) -> list[pb.NamedValue]:
    return [pb.NamedValue(name=name, value=value) for name, value in values.items()]


def decode_features(values: Iterable[pb.NamedValue]) -> Features:
    return {entry.name: entry.value if entry.HasField("value") else None for entry in values}


def decode_numbers(values: Iterable[pb.NamedValue]) -> dict[str, float]:
    """Return the values that are present."""
    return {entry.name: entry.value for entry in values if entry.HasField("value")}


def encode_measurements(measured: Measurements) -> pb.Measurements:
    return pb.Measurements(
        volume_ml=measured.volume_ml, count=measured.count, features=encode_values(measured.features)
    )


def decode_measurements(measured: pb.Measurements) -> Measurements:
    return Measurements(measured.volume_ml, measured.count, decode_features(measured.features))


def encode_risk(risk: Risk) -> pb.Risk:
    return pb.Risk(
        outcome=risk.outcome,
        probability=risk.probability,
        threshold=risk.threshold,
        positive=risk.positive,
        baseline=risk.baseline,
        contributions=encode_values(risk.contributions),
    )


def decode_risk(risk: pb.Risk) -> Risk:
    return Risk(
        risk.outcome, risk.probability, risk.threshold, risk.baseline, decode_numbers(risk.contributions)
    )


def encode_origin(origin: MaskOrigin) -> pb.MaskOrigin.ValueType:
    return pb.MaskOrigin.Value(f"MASK_ORIGIN_{origin.name}")


def decode_origin(number: pb.MaskOrigin.ValueType) -> MaskOrigin:
    for origin in MaskOrigin:
        if encode_origin(origin) == number:
            return origin
    raise InputError("The mask has no origin; say whether it was drawn or predicted.")
