from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from neurorad import InputError
from neurorad.annotations import paper
from neurorad.annotations.ink import Drawing
from neurorad.annotations.options import Line, Method
from neurorad.annotations.recovery import recover
from neurorad.formats.lettering import without_text
from tests.benchmarks.bench_masks import EXPORTS, WHITE, in_colour, score
from tests.viewer import COLOURS, Export, annotated, slices_of, write


@pytest.fixture(scope="module")
def scans(data):
    """Two patients that no rule was tuned on."""
    folders = sorted((data / "glioma").glob("TCGA_HT_*"))[-1], data / "small-lesions" / "tabriz-106639"
    return [slices_of(folder / "flair.nii.gz", folder / "mask.nii.gz") for folder in folders]


@pytest.fixture(scope="module")
def plane(scans):
    return scans[1][0][12]


def recovered(plane, picture, **options):
    return recover(plane[None], [(Drawing.of(np.asarray(picture), lossy=False), 0)], **options)


def disc(row, column, radius):
    return np.hypot(*np.ogrid[-row : 256 - row, -column : 256 - column]) <= radius


@pytest.mark.parametrize("name", list(EXPORTS)[:5])
def test_outlines_and_fills_on_real_scans_come_back_from_png(scans, name):
    for colour, (planes, lesion) in zip(COLOURS, scans, strict=False):
        assert score(planes, lesion, in_colour(EXPORTS[name], colour), slices=3) >= 0.95


def test_a_centred_line_round_small_lesions_is_not_taken_for_one_inside_them(data):
    folder = data / "small-lesions" / "tabriz-104252"
    planes, lesion = slices_of(folder / "flair.nii.gz", folder / "mask.nii.gz")
    assert score(planes, lesion, EXPORTS["PNG, thick outline and fill"]) >= 0.95


@pytest.mark.parametrize("name", list(EXPORTS)[5:])
def test_a_glioma_comes_back_from_screenshots_and_jpegs(scans, name):
    assert score(*scans[0], in_colour(EXPORTS[name], COLOURS[2]), slices=2) >= 0.93


@settings(max_examples=6)
@given(st.floats(1, 2), st.integers(-30, 30), st.integers(-30, 30), st.sampled_from(COLOURS))
def test_any_zoom_shift_and_colour_give_the_same_mask(plane, zoom, right, down, colour):
    lesion = disc(100, 110, 14) | disc(150, 150, 5)
    export = Export(fill=0.3, colour=colour, zoom=zoom, shift=(right, down), size=(400, 420), window=(5, 200))
    assert np.count_nonzero(recovered(plane, annotated(plane, lesion, export)).mask[0] ^ lesion) < 20


@pytest.mark.parametrize("export", [Export("inner"), Export(fill=0.4)])
def test_no_lesion_is_too_small_and_a_ring_keeps_its_hole(plane, export):
    lesion = disc(90, 100, 0) | disc(100, 150, 1) | (disc(150, 120, 25) & ~disc(150, 120, 10))
    np.testing.assert_array_equal(recovered(plane, annotated(plane, lesion, export)).mask[0], lesion)


def test_the_user_can_say_that_a_smooth_outline_lies_outside_the_lesion(plane):
    lesion = np.pad(np.ones((20, 20), bool), 118)
    found = recovered(plane, annotated(plane, lesion, Export("outer")), line=Line.OUTSIDE)
    np.testing.assert_array_equal(found.mask[0], lesion)


@pytest.mark.parametrize("colour", [WHITE, COLOURS[2]])
@pytest.mark.parametrize("size", [9, 12, 18])
@pytest.mark.parametrize("method", [Method.SHAPES, Method.COMBINED])
def test_text_rulers_and_arrows_alone_make_no_mask(plane, colour, size, method):
    picture = Image.fromarray(plane).convert("RGB")
    write(picture, (70, 80), "DOE^BOB 1968\nROI 80.9 mm", colour, size)
    write(picture, (4, 120), "R", colour, size)
    pen = ImageDraw.Draw(picture)
    pen.line([80, 150, 150, 175], colour, 2)
    pen.line([90, 190, 120, 190], colour)
    pen.polygon([(126, 190), (118, 186), (118, 194)], colour)
    assert not recovered(plane, picture, method=method).mask.any()


def test_another_patient_or_a_lesion_cut_off_by_the_crop_is_refused(scans, plane):
    with pytest.raises(InputError, match="cannot be aligned"):
        recovered(scans[0][0][10], annotated(plane, disc(100, 110, 14), Export("inner")))
    cropped = replace(Export(fill=0.3), size=(256, 170))
    with pytest.raises(InputError, match="runs off the edge"):
        recovered(plane, annotated(plane, disc(165, 110, 14), cropped))


def test_the_papers_subtraction_widens_a_fill_by_its_blur():
    # By hand: a step of 100 under [1 4 6 4 1] / 16 leaves 31 one pixel outside and 6 at two; the cut is 25.
    rgb = np.full((9, 20, 3), 100, np.uint8)
    rgb[:, 8:12, 0] = 200
    found = {
        method: np.flatnonzero(
            paper.overlay(Drawing.of(rgb, False), np.full((9, 20), 100.0), method)[4]
        ).tolist()
        for method in list(Method)[1:]
    }
    assert found == {"subtraction": [*range(7, 13)], "colour": [*range(8, 12)], "combined": [*range(7, 13)]}


def test_the_papers_clean_up_reports_the_small_lesion_that_it_drops(plane):
    large, small = disc(100, 110, 10), disc(150, 150, 3)  # 317 and 29 pixels
    picture = annotated(plane, large | small, Export(fill=0.6))
    found = recovered(plane, picture, method=Method.COLOUR, clean_up=True)
    np.testing.assert_array_equal(found.mask[0], large)
    np.testing.assert_array_equal(found.dropped[0], small)
    assert "The clean-up dropped 1 of 2 regions and 29 of 346 pixels." in found.notes


def test_slices_without_text_are_read_untouched(scans):
    for planes, _ in scans:
        assert without_text(planes, np.zeros(planes.shape, bool)) is planes


@pytest.mark.parametrize("named", [0, 8, 18])
def test_a_picture_finds_its_slice_whatever_its_name_suggests(synthetic, named):
    voxels = synthetic[0].voxels
    planes = np.rint(255 * np.clip(voxels / np.percentile(voxels, 99.9), 0, 1)).astype(np.uint8)
    lesion = synthetic[1].voxels
    drawing = Drawing.of(np.asarray(annotated(planes[10], lesion[10], Export("inner"))), lossy=False)
    found = recover(planes, [(drawing, named)]).mask
    assert np.count_nonzero(found[10] ^ lesion[10]) < 0.02 * lesion[10].sum()
