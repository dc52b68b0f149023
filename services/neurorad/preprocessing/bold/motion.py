"""Head motion: estimating it, summing it up, and the exclusion rule."""

import numpy as np
from numpy.typing import NDArray

from neurorad.core.errors import InputError
from neurorad.core.manifest import BoldSettings
from neurorad.core.maps import Motion
from neurorad.core.progress import checkpoint
from neurorad.core.timeseries import TimeSeries
from neurorad.core.volume import Volume
from neurorad.preprocessing.registration import space
from neurorad.preprocessing.registration.linear import (
    RADIUS_MM,
    about,
    least_squares,
    rigid,
    rigid_parameters,
    rigid_slopes,
)
from neurorad.preprocessing.registration.sampling import Floats, Matrix, blurred, positions, sample_spline

_POWER_RADIUS_MM, _JENKINSON_RADIUS_MM = 50.0, 80.0
_SIGMA_MM = 1.5  # with the spline's own blur, about SPM's 5 mm FWHM
_POINTS = 20_000
_MAX_STEPS = 30


def estimate(run: TimeSeries) -> tuple[list[Matrix], Motion]:
    """Return the transform from the first volume to each, and the motion about the centre of the brain.

    Least squares with a gain for each volume. The slopes are the first volume's, so they are computed once
    (Baker and Matthews, 2004).
    """
    first = _smooth_volume(run, 0)
    tissue = first.voxels > 0.25 * space.bright_level(first.voxels)
    # What enters the outer slices as the head moves was never measured.
    inner = np.zeros_like(tissue)
    inner[2:-2, 2:-2, 2:-2] = True
    if (tissue & inner).sum() < 1000:
        raise InputError("The BOLD run shows no head, or only a few slices of one; check the series.")
    everywhere = positions(first.geometry)
    centre = first.voxels[tissue].astype(np.float64) @ everywhere[tissue] / first.voxels[tissue].sum()
    rng = np.random.default_rng(0)
    points = everywhere[inner & (first.voxels > 0.1 * space.bright_level(first.voxels))]
    points = points[np.sort(rng.permutation(len(points))[:_POINTS])]
    # Points on the voxels' centres would favour whole-voxel shifts.
    points += rng.uniform(-0.5, 0.5, points.shape) @ first.geometry.affine[:3, :3].T
    model = _model(first, points, centre)

    matrices: list[Matrix] = [np.eye(4)]
    for time in range(1, len(run.voxels)):
        checkpoint()
        matrices.append(_align(_smooth_volume(run, time), points, model, centre, matrices[-1]))
    return matrices, summarise(np.array([rigid_parameters(about(-centre, matrix)) for matrix in matrices]))


def _smooth_volume(run: TimeSeries, time: int) -> Volume:
    return blurred(run.volume(time).axial(), _SIGMA_MM)


def _model(first: Volume, points: Floats, centre: NDArray[np.float64]) -> Floats:
    """Return the first volume at the points, and its change with each of the six parameters."""
    nudges = 0.25 * np.eye(3, dtype=np.float32)
    gradient = np.stack(
        [sample_spline(first, points + by) - sample_spline(first, points - by) for by in nudges], 1
    )
    slopes = rigid_slopes(((points - centre) / RADIUS_MM).astype(np.float32), 2 * gradient)
    return np.column_stack([sample_spline(first, points), slopes])


def _align(
    volume: Volume, points: Floats, model: Floats, centre: NDArray[np.float64], matrix: Matrix
) -> Matrix:
    for _ in range(_MAX_STEPS):
        values = sample_spline(volume, points, matrix)
        inside = np.isfinite(values)
        gain, *scaled = least_squares(model[inside], values[inside]).tolist()
        if gain <= 0 or inside.mean() < 0.5:
            raise InputError("A volume of the BOLD run is blank or shows no head; export the run again.")
        step_mm = np.array(scaled) / gain
        matrix = matrix @ np.linalg.inv(about(centre, rigid(step_mm / np.repeat([1, RADIUS_MM], 3))))
        if np.abs(step_mm).max() < 0.005:
            break
    return matrix


def summarise(parameters: NDArray[np.float64]) -> Motion:
    """Return the motion with its framewise displacements, which are 0 for the first volume."""
    steps = np.abs(np.diff(parameters, axis=0, prepend=parameters[:1]))
    power_mm = steps[:, :3].sum(axis=1) + _POWER_RADIUS_MM * steps[:, 3:].sum(axis=1)  # Power et al., 2012
    return Motion(parameters, power_mm, jenkinson_mm(parameters, np.zeros(3)))


def jenkinson_mm(parameters: NDArray[np.float64], centre_mm: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the root mean square displacement of a ball between volumes (Jenkinson et al., 2002)."""
    matrices = np.array([rigid(row) for row in parameters])
    change = (matrices[1:] @ np.linalg.inv(matrices[:-1]) - np.eye(4))[:, :3]
    turning = _JENKINSON_RADIUS_MM**2 / 5 * (change[:, :, :3] ** 2).sum(axis=(1, 2))
    return np.append(0.0, np.sqrt(turning + ((change @ [*centre_mm, 1]) ** 2).sum(axis=1)))


def concerns(motion: Motion, settings: BoldSettings) -> list[str]:
    shift_mm = np.abs(motion.parameters[:, :3]).max()
    turn_degrees = np.degrees(np.abs(motion.parameters[:, 3:]).max())
    if shift_mm <= settings.max_shift_mm and turn_degrees <= settings.max_turn_degrees:
        return []
    return [
        f"The head moved by up to {shift_mm:.2f} mm and {turn_degrees:.2f} degrees; the limits are "
        f"{settings.max_shift_mm:g} mm and {settings.max_turn_degrees:g} degrees. Repeat the BOLD run."
    ]
