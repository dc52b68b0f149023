"""Telling lesions from the text, rulers and arrows that are drawn with them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from skimage.draw import line
from skimage.morphology import convex_hull_image, skeletonize

from neurorad.annotations.alignment import Marks, Plane
from neurorad.annotations.ink import Ink
from neurorad.core.errors import InputError

Box: TypeAlias = tuple[slice, slice]

_AROUND = np.ones((3, 3), np.bool_)
_BESIDE = ndimage.generate_binary_structure(2, 1)
_BRIGHT = 0.1  # above its surroundings, in typical tissue's brightness
_MAX_GAP = 0.2  # of an outline's length
_MAX_SHAPES = 2000


@dataclass(frozen=True, eq=False)
class Scene:
    """The original under an annotated picture, on that picture's grid."""

    levels: Plane
    head: Marks
    unit: float  # pixels for each pixel of a 256 x 256 slice

    @property
    def line_width(self) -> float:
        """The widest stroke that counts as a line."""
        return 3.5 + 1.5 * self.unit

    @property
    def letter_height(self) -> float:
        return 14 + 10 * self.unit


@dataclass(frozen=True, eq=False)
class Shape:
    """Marks of one colour that touch, within a box that has room round them."""

    box: Box
    marks: Marks
    scene: Scene

    @property
    def corner(self) -> tuple[int, int]:
        return self.box[0].start, self.box[1].start

    @cached_property
    def extent(self) -> tuple[int, int, int, int]:
        """Top, bottom, left and right in the picture."""
        rows, columns = (np.flatnonzero(self.marks.any(axis)) for axis in (1, 0))
        top, left = self.corner
        return top + rows[0], top + rows[-1] + 1, left + columns[0], left + columns[-1] + 1

    @cached_property
    def enclosed(self) -> Marks:
        return _filled(self.marks)

    @cached_property
    def is_line(self) -> bool:
        inner = ndimage.binary_erosion(self.marks)
        return bool(2 * self.marks.sum() / (self.marks & ~inner).sum() <= self.scene.line_width)

    @cached_property
    def area(self) -> Marks:
        """What the marks stand for: a line's inside, or a fill as it is, with its holes."""
        if not self.is_line:
            return self.marks
        cells, count = ndimage.label(self.enclosed & ~self.marks)
        if count < 2:
            return self.enclosed
        # A hole's outline may touch the outer one, but a part that a ruler cuts off runs along it.
        border = (cells > 0) & ndimage.binary_dilation(self.marks)
        outer = depth(self.enclosed)[border] <= self.scene.line_width
        lengths, along = (np.bincount(cells[border], own, count + 1) for own in (None, outer))
        holes = (along < 0.15 * lengths) & (lengths > 30 * self.scene.unit)
        return np.asarray(self.enclosed & ~holes[cells])

    @cached_property
    def radius(self) -> float:
        return float(depth(self.area).max())

    @property
    def large(self) -> bool:
        """Whether it is fatter than any letter or arrowhead."""
        return self.radius > 4 + 2 * self.scene.unit

    @cached_property
    def bright(self) -> bool:
        """Whether the original stands out under it, as FLAIR does under a lesion and not under a letter."""
        levels = self.scene.levels[self.box]
        near, far = (
            ndimage.maximum_filter(self.area, 2 * round(n * self.scene.unit) + k) for n, k in ((1, 1), (3, 3))
        )
        ring = far & ~near
        return bool(ring.any() and np.percentile(levels[self.area], 40) > np.median(levels[ring]) + _BRIGHT)

    @property
    def roomy(self) -> bool:
        """Whether it is an outline with more inside than a letter has, or a fill wider than a stroke."""
        loop = self.area.sum() > 2 * self.marks.sum()
        return bool(self.radius > 2.5 + self.scene.unit and (loop or not self.is_line))

    @property
    def plump(self) -> bool:
        """Whether it is a dot, disc or ring, which no letter is but O."""
        size, holes = self.area.sum(), ndimage.label(self.enclosed & ~self.marks)[1]
        if size <= 4:
            return True
        return bool(
            holes <= 1 and size < 7 * self.radius**2 and size >= 0.88 * convex_hull_image(self.area).sum()
        )


@dataclass(frozen=True, eq=False)
class Sorted:
    lesions: list[Shape]
    others: list[Shape]


def depth(area: Marks) -> NDArray[np.float64]:
    """Return each pixel's distance from the nearest one outside `area`."""
    return np.asarray(ndimage.distance_transform_edt(np.pad(area, 1))[1:-1, 1:-1])


def painted(shapes: Sequence[Shape], scene: Scene) -> Marks:
    """Return the shapes' area in the whole picture. An outline within another is a hole."""
    area = np.zeros_like(scene.head)
    for shape in sorted(shapes, key=lambda one: -one.area.sum()):
        if not area[shape.box][shape.marks].all():
            area[shape.box] |= shape.area
        elif shape.is_line:
            area[shape.box] &= ~(shape.area & ~shape.marks)
    return area


def sort_marks(ink: Ink, covered: Marks, scene: Scene) -> Sorted:
    """Sort one colour's marks. `covered` is where other colours may hide parts of them."""
    marks = ink.marks | _crossings(ink.marks, covered, scene)
    shapes = list(_shapes(marks, scene))
    text = _text(shapes, scene)
    for letter in text:
        marks[letter.box] &= ~letter.marks
    shapes = [shape for shape in shapes if shape not in text]
    if (bridges := _bridges(shapes, marks, scene)).any():
        shapes = list(_shapes(marks | bridges, scene))

    lesions: list[Shape] = []
    others = list(text)
    for whole in (shape for shape in shapes if scene.head[shape.box][shape.marks].any()):
        parts, limbs = _without_limbs(whole)
        others += limbs
        for shape in parts:
            inside = scene.head[shape.box][shape.area].mean() > 0.8
            # An arrow's head is as plump as a dot, once its shaft is cut off.
            likely = shape.large or shape.bright or (not limbs and (shape.roomy or shape.plump))
            (lesions if inside and likely else others).append(shape)
    return Sorted(lesions, others)


def _shapes(
    marks: Marks, scene: Scene, touching: Marks = _AROUND, corner: tuple[int, int] = (0, 0)
) -> Iterator[Shape]:
    labels, count = ndimage.label(marks, touching)
    if count > _MAX_SHAPES:
        raise InputError(
            f"A picture holds more than {_MAX_SHAPES:,} separate marks; export it without other overlays."
        )
    room = round(3 * scene.unit) + 2
    for label, tight in enumerate(ndimage.find_objects(labels), 1):
        rows, columns = (
            slice(max(0, one.start - room), min(size, one.stop + room))
            for one, size in zip(tight, marks.shape, strict=True)
        )
        top, left = corner
        box = slice(top + rows.start, top + rows.stop), slice(left + columns.start, left + columns.stop)
        yield Shape(box, labels[rows, columns] == label, scene)


def _text(shapes: Sequence[Shape], scene: Scene) -> set[Shape]:
    """Return the shapes that stand in a row on one baseline, and the dots and dashes among them."""
    small = [shape for shape in shapes if shape.extent[1] - shape.extent[0] <= scene.letter_height]
    if not small:
        return set()
    top, bottom, left, right = np.array([shape.extent for shape in small]).T
    height = bottom - top
    taller = np.maximum.outer(height, height)
    level = (
        np.minimum(*(np.abs(np.subtract.outer(edge, edge)) for edge in (top, bottom))) <= 0.5 + 0.1 * taller
    )
    gap = np.maximum.outer(left, left) - np.minimum.outer(right, right)
    alike = np.minimum.outer(height, height) >= np.maximum(4, 0.55 * taller)
    count, rows = connected_components(level & alike & (gap <= 1.2 * taller) & (gap >= -0.3 * taller))

    text = set()
    for members in (np.flatnonzero(rows == row) for row in range(count)):
        row = [small[index] for index in members]
        letters = [shape for shape in row if not shape.bright]
        # Letters that have run together make one long shape.
        run_together = len(letters) == 1 and (right - left)[members].sum() > 1.3 * height[members].max()
        if len(row) == 1 and not (run_together and height[members[0]] >= 4 and _is_ragged(row[0])):
            continue
        if 2 * len(letters) <= len(row) or (len(row) < 3 and any(shape.large for shape in row)):
            continue
        if len(row) == 2 and all(shape.plump and not shape.is_line for shape in row):
            continue
        reach = np.median(height[members])
        beside = (left > left[members].min() - reach) & (right < right[members].max() + reach)
        between = (top >= top[members].min() - reach / 4) & (bottom <= bottom[members].max() + reach / 3)
        text |= {small[index] for index in np.flatnonzero(beside & between)}
    return text


def _is_ragged(shape: Shape) -> bool:
    return (
        shape.is_line and not shape.large and not shape.plump and shape.marks.sum() > 0.5 * shape.area.sum()
    )


def _crossings(marks: Marks, covered: Marks, scene: Scene) -> Marks:
    """Return the covered pixels that have marks on two sides, as where a ruler crosses an outline."""
    crossings = np.zeros_like(marks)
    close = ndimage.maximum_filter(marks, 2 * round(0.6 + 0.6 * scene.unit) + 1)
    for patch in _shapes(covered & close & ~marks, scene):
        sides = ndimage.maximum_filter(patch.marks, 3) & marks[patch.box]
        if ndimage.label(sides, _AROUND)[1] > 1:
            crossings[patch.box] |= patch.marks
    return crossings


def _bridges(shapes: Sequence[Shape], strokes: Marks, scene: Scene) -> Marks:
    """Return short straight lines between loose ends, where they complete an outline."""
    ends = []
    for shape in shapes:
        if shape.is_line and shape.marks.sum() > 3 * scene.unit and scene.head[shape.box][shape.marks].any():
            middle = skeletonize(shape.marks)
            loose = middle & (ndimage.convolve(middle.astype(np.uint8), _AROUND, mode="constant") <= 2)
            ends += list(np.argwhere(loose) + shape.corner)
    bridges = np.zeros_like(strokes)
    if len(ends) < 2:
        return bridges
    points, done = np.array(ends), _filled(strokes)
    outlined = ndimage.maximum_filter(done & ~strokes, 2 * round(2 + scene.unit) + 1)
    gaps, neighbours = KDTree(points).query(points, [2, 3, 4, 5])
    # Short gaps come first, so that a long line does not cut across a bay of an outline that they close.
    for low, high in pairwise(scene.unit * np.array([0, 3, 6, 12, 24, 40])):
        if not ((gaps > low) & (gaps <= high)).any():
            continue
        trial = done.copy()
        for one, rank in np.argwhere(gaps <= high):
            trial[line(*points[one], *points[np.asarray(neighbours)[one, rank]])] = True
        trial = _filled(trial)
        exposed = ndimage.binary_dilation(~trial)
        for gain in _shapes(trial & ~done, scene, _BESIDE):
            rim = gain.marks & ~ndimage.binary_erosion(gain.marks)
            joins = rim & exposed[gain.box]
            # Lesions along a ventricle can almost enclose it.
            fluid = np.percentile(scene.levels[gain.box][gain.marks], 75) < 0.7
            bay = outlined[gain.box][rim].mean() > 0.6  # of an outline that is closed already
            if joins.sum() <= _MAX_GAP * rim.sum() and not (fluid or bay):
                bridges[gain.box] |= joins
                done[gain.box] |= gain.marks
    return bridges


def _filled(marks: Marks) -> Marks:
    outside, _ = ndimage.label(np.pad(~marks, 1, constant_values=True))
    return np.asarray(outside[1:-1, 1:-1] != 1)


def _without_limbs(shape: Shape) -> tuple[list[Shape], list[Shape]]:
    """Cut off what is thin, sticks out and lies over plain tissue: a ruler, an arrow, letters that touch."""
    scene = shape.scene
    radius = 1 + 0.6 * scene.unit
    if shape.radius <= radius:
        return [shape], []
    beyond = np.zeros(scene.head.shape)
    beyond[shape.box] = ndimage.distance_transform_edt(depth(shape.area) <= radius) - radius
    limbs = [
        limb
        for limb in _shapes(shape.area & (beyond[shape.box] > 0.5), scene, corner=shape.corner)
        if beyond[limb.box][limb.marks].max() > 1 + 2.5 * scene.unit and not limb.bright
    ]
    if not limbs:
        return [shape], []
    kept = painted([shape], scene) & ~painted(limbs, scene)
    rim = kept & ~ndimage.binary_erosion(kept)
    return list(_shapes((shape.marks & kept[shape.box]) | rim[shape.box], scene, corner=shape.corner)), limbs
