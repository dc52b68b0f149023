"""Which pipeline a request's images ask for. Options, cohort columns and form parts share their names."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from os import PathLike
from typing import Any, TypedDict

from neurorad.core.errors import InputError
from neurorad.core.layout import UNSTATED, Layout
from neurorad.core.manifest import Pipeline
from neurorad.core.maps import NetworkStudy
from neurorad.core.study import ImageSource, Study

LESION_ROLES = ("flair", "mask")
NETWORK_ROLES = tuple(field.name for field in fields(NetworkStudy))
ROLES = (*LESION_ROLES, *NETWORK_ROLES)
RAW_ROLES = ("t1", "bold")  # these may need registration, which takes a hundred times as long as the rest
SIDECAR_ROLES = ("bold_json", "confounds")  # text files about `bold`

AnyStudy = Study | NetworkStudy


class NetworkImages(TypedDict, total=False):
    """The keywords of `predict` for a network model; see `NetworkStudy`."""

    t1: "ImageSource | None"
    bold: "ImageSource | None"
    bold_json: str | PathLike[str] | None
    confounds: str | PathLike[str] | None
    alff: "ImageSource | None"
    reho: "ImageSource | None"


def study_of(sources: Mapping[str, Any], layout: Layout = UNSTATED) -> AnyStudy:
    """Return the study that holds `sources`, which are by role and may be None."""
    if unknown := sources.keys() - set(ROLES):
        raise TypeError(f"predict() got an unexpected keyword argument {min(unknown)!r}")
    given = {role: source for role, source in sources.items() if source is not None}
    if pipeline_of(given) is Pipeline.LESIONS:
        return Study(**given, layout=layout)
    if layout != UNSTATED:
        raise InputError("Spacing and slice order describe pictures of a FLAIR; leave them out.")
    return NetworkStudy(**given)


def pipeline_of(roles: Collection[str]) -> Pipeline:
    """Return the pipeline that takes these images, or say why none does."""
    networks = [role for role in NETWORK_ROLES if role in roles]
    if networks and (lesions := [role for role in LESION_ROLES if role in roles]):
        raise InputError(f"`{lesions[0]}` and `{networks[0]}` go to different models; send them separately.")
    if "bold" not in roles and (sidecars := [role for role in SIDECAR_ROLES if role in roles]):
        raise InputError(f"`{sidecars[0]}` describes a BOLD run; give `bold` too.")
    if not networks and "flair" not in roles:
        raise InputError("The request has no `flair`; give one, or any of `t1`, `bold`, `alff` and `reho`.")
    return Pipeline.NETWORKS if networks else Pipeline.LESIONS


def sources_of(study: AnyStudy) -> dict[str, Any]:
    """Return what the study holds, by role."""
    return {role: source for role in ROLES if (source := getattr(study, role, None)) is not None}


def is_raw(roles: Collection[str]) -> bool:
    return any(role in roles for role in RAW_ROLES)
