import shutil

import numpy as np
import pytest
from PIL import Image

from neurorad import InputError, read
from neurorad.core.errors import LimitError
from neurorad.formats.files import opener_of
from neurorad.formats.pictures import read_pictures
from tests.writers import write_pictures

PLANES = np.random.default_rng(0).integers(256, size=(12, 8, 10)).astype(np.uint8)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("planes", [PLANES, PLANES * np.uint16(200), np.stack([PLANES] * 3, -1)])
def test_slices_come_in_natural_order_from_a_folder_a_list_or_a_zip(tmp_path, planes, suffix):
    paths = write_pictures(planes, folder := tmp_path / "slices", suffix)
    (folder / "Thumbs.db").write_bytes(b"\xd0\xcf\x11\xe0")
    paths[0].with_suffix(".json").write_text("{}")
    for source in (folder, sorted(paths), shutil.make_archive(folder, "zip", folder)):
        np.testing.assert_array_equal(read(source).voxels, planes if planes.ndim == 3 else PLANES)


def test_the_pages_of_a_tiff_are_slices(tmp_path):
    first, *rest = map(Image.fromarray, PLANES)
    first.save(tmp_path / "stack.tif", save_all=True, append_images=rest)
    np.testing.assert_array_equal(read(tmp_path).voxels, PLANES)


@pytest.mark.parametrize(("order", "height"), [("foot-to-head", 12), ("Head to foot", 54)])
@pytest.mark.parametrize("spacing", [(0.5, 2, 6), "0.5x2x6", "0,5 x 2 x 6 mm", "0.5,2,6"])
def test_the_users_layout_places_a_pixel(tmp_path, spacing, order, height):
    write_pictures(PLANES, tmp_path)
    volume = read(tmp_path, spacing, order)
    # By hand: column 4 is 2 mm to the patient's left, row 3 is 6 mm back, and slice 2 of 12 is 2 or 9 up.
    assert (volume.geometry.affine @ [2, 3, 4, 1]).tolist() == [-2, -6, height, 1]
    assert not volume.nominal


def test_without_a_whole_layout_the_geometry_is_nominal_even_after_saving(tmp_path):
    paths = write_pictures(PLANES, tmp_path)
    assert read(paths, spacing="1x1x5").nominal
    assert read(paths, slice_order="head-to-foot").nominal
    read(paths).to_nifti().to_filename(tmp_path / "saved.nii.gz")
    assert read(tmp_path / "saved.nii.gz").nominal


@pytest.mark.parametrize("layout", [{"spacing": "1x5"}, {"spacing": (1, 1, 0)}, {"slice_order": "up"}])
def test_a_layout_that_cannot_be_meant_is_refused(tmp_path, layout):
    with pytest.raises(InputError, match="must be"):
        read(write_pictures(PLANES, tmp_path), **layout)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda paths: paths[4].unlink(), "jump after picture 4 of 11"),
        (lambda paths: paths[-1].write_bytes(b""), "empty or damaged"),
        (lambda paths: paths[-1].write_bytes(paths[-1].read_bytes()[:80]), "cut off"),
        (lambda paths: shutil.copy(paths[0], paths[0].with_stem("slice1_mask")), "named in 2 ways"),
        (lambda paths: shutil.copy(paths[0], paths[0].with_stem("slice01")), "same number"),
        (lambda paths: Image.new("L", (9, 9)).save(paths[3]), "differ in size"),
        (lambda paths: Image.new("RGB", (10, 8), "red").save(paths[3]), "in colour"),
    ],
)
def test_a_folder_that_is_not_one_whole_stack_is_refused(tmp_path, spoil, cause):
    spoil(write_pictures(PLANES, tmp_path))
    with pytest.raises(InputError, match=cause):
        read(tmp_path)


def test_a_small_file_of_very_many_pixels_meets_the_limit(tmp_path):
    Image.new("1", (5000, 5000)).save(tmp_path / "1.png")
    with pytest.raises(LimitError):
        read(tmp_path)


@pytest.mark.parametrize("colour", [(255, 255, 255), (255, 0, 0), (128, 0, 0)])
def test_a_jpeg_is_a_mask_only_if_the_lesion_is_drawn_on_black(tmp_path, colour):
    radius = np.hypot(*np.ogrid[-64:64, -64:64])

    def drawn_on(brain):
        picture = np.stack([brain * (radius < 45)] * 3, -1).astype(np.uint8)
        picture[radius < 20] = colour
        Image.fromarray(picture).save(tmp_path / "1.jpg", quality=50)
        return read_pictures([opener_of(tmp_path / "1.jpg")] * 2, as_mask=True).voxels[0]

    assert drawn_on(0).sum() == pytest.approx(np.pi * 20**2, rel=0.05)
    with pytest.raises(InputError, match="shades of a scan"):
        drawn_on(170 - 3 * radius)


@pytest.mark.parametrize("second", [lambda n: n + 10, lambda n: 90 - 5 * n, lambda n: n * n])
def test_a_missing_picture_is_noticed_when_names_hold_two_counters(tmp_path, second):
    for number, path in enumerate(write_pictures(PLANES, tmp_path), 1):
        path.rename(path.with_stem(f"IMG-{number}-{second(number)}"))
    np.testing.assert_array_equal(read(tmp_path).voxels, PLANES)
    next(tmp_path.glob("IMG-5-*")).unlink()
    with pytest.raises(InputError, match="jump after picture 4 of 11"):
        read(tmp_path)
