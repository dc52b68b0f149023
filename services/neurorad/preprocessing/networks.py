"""The network pipeline's preprocessing: whatever a study holds, to maps on the MNI grid."""

from neurorad.core.errors import InputError
from neurorad.core.manifest import BoldSettings
from neurorad.core.maps import MapKind, MapOrigin, Maps, NetworkStudy
from neurorad.formats.images import read
from neurorad.preprocessing.bold.supplied import supplied_map


def read_maps(study: NetworkStudy, settings: BoldSettings) -> Maps:
    """Return the maps that the study's images give, or raise InputError with the cause."""
    if study.t1 is not None or study.bold is not None:
        raise InputError("This version reads finished ALFF and ReHo maps only.")
    sources = {MapKind.ALFF: study.alff, MapKind.REHO: study.reho}
    images = {
        kind: supplied_map(read(source), kind) for kind, source in sources.items() if source is not None
    }
    if not images:
        raise InputError("The study holds no image; give a T1, a BOLD run, or a map of ALFF or ReHo.")
    note = "Head motion could not be checked, because the maps were made elsewhere."
    return Maps(images, dict.fromkeys(images, MapOrigin.SUPPLIED), notes=(note,))
