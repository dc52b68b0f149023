"""The figure that explains the multi-task network on a few patients' slices."""

from collections.abc import Mapping

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from numpy.typing import NDArray
from skimage.segmentation import slic

from neurorad.evaluation.document import PAGE_INCHES, plot_style
from neurorad.training.multitask import MultiTaskNetwork
from neurorad.training.multitask_fitting import Subject, predict
from neurorad.training.saliency import Plane, grad_cams, lime

_TITLES = (
    "Masks",
    "Grad-CAM",
    "Grad-CAM++",
    "LIME, for the outcome",
    "LIME, for and against",
    "LIME, lesion area",
)
_SUPERPIXELS = 60


def explanation_plot(
    network: MultiTaskNetwork, subjects: Mapping[str, Subject], samples: int, seed: int
) -> Canvas:
    """Return a row for each labelled subject, on the slice with the most drawn lesion."""
    rng = np.random.default_rng(seed)
    with plot_style():
        canvas = Canvas((PAGE_INCHES, 0.25 + 1.4 * len(subjects)))
        grid = canvas.subplots(len(subjects), len(_TITLES), squeeze=False)
        for row, (label, subject) in zip(grid, subjects.items(), strict=True):
            _explain(row, network, subject, samples, rng)
            row[0].set_ylabel(label)
        for axes, title in zip(grid[0], _TITLES, strict=True):
            axes.set_title(title, size=7, loc="center")
    return canvas


def _explain(
    row: NDArray[np.object_],
    network: MultiTaskNetwork,
    subject: Subject,
    samples: int,
    rng: np.random.Generator,
) -> None:
    index, device = int(subject.lesion.sum((1, 2)).argmax()), next(network.parameters()).device
    plane = subject.slices[index].float()
    image, clinical = plane.numpy(), subject.clinical.to(device)
    with torch.no_grad():
        lesion, bottleneck = network(plane[None].to(device))
    cams = grad_cams(
        bottleneck[0], lambda maps: network.slice_logits(maps.mean((1, 2))[None], clinical)[0], image.shape
    )

    def answer(images: Plane) -> Plane:
        logits, lesions = predict(network, torch.from_numpy(images), clinical)
        return torch.stack([logits.sigmoid(), lesions.mean((1, 2))], 1).numpy()

    regions = slic(image, _SUPERPIXELS, compactness=0.2, sigma=1, channel_axis=None, start_label=0)
    risk, area = lime(image, regions, answer, samples, rng)[:, regions]

    for axes in row:
        axes.imshow(image, cmap="gray", vmin=0, vmax=2.2)
        axes.set(xticks=[], yticks=[], frame_on=False)
    for mask, colour in (
        (subject.lesion[index].numpy(), "#2ee6a8"),
        (lesion[0].cpu().numpy() > 0, "#ff6030"),
    ):
        if mask.any():
            row[0].contour(mask.astype(float), [0.5], colors=colour, linewidths=0.7)
    for axes, heat in zip(row[1:3], cams, strict=True):
        _tint(axes, heat, "inferno", 0)
    for axes, heat in zip(row[3:], (np.maximum(risk, 0), risk, area), strict=True):
        _tint(axes, heat, "bwr", -1)


def _tint(axes: Axes, heat: NDArray[np.floating], colours: str, lowest: float) -> None:
    scaled = heat / (np.abs(heat).max() or 1)
    axes.imshow(scaled, cmap=colours, vmin=lowest, vmax=1, alpha=0.65 * np.sqrt(np.abs(scaled)))
