"""Stored values become measurements and back, as each field's own library reads them."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

from hdphmt._io.images import read_image
from hdphmt_plugins.formats.values import Storage, loss
from picture_files import run, write_dicom
from quick_denoiser import scene, with_noise

fits = pytest.importorskip("astropy.io.fits")
h5py, mrcfile, nibabel, pydicom, xarray, zarr = map(
    pytest.importorskip, ["h5py", "mrcfile", "nibabel", "pydicom", "xarray", "zarr"]
)
pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore:Consolidated")]

STORED = with_noise(10 * scene(24, 32), 60).round().astype(np.int16)
HOLES = np.pad(np.ones((4, 6), bool), ((2, 18), (5, 21)))
MARK = -999


def write_field(name, values, **attributes):
    coordinates = attributes.pop("coords", None)
    field = xarray.Dataset({"v": (("y", "x"), values, attributes)}, coordinates)
    if name.endswith(".zarr"):
        field.to_zarr(name, zarr_format=int(name[-6]))
    else:
        field.to_netcdf(name, engine="h5netcdf")


def write_scaled(name, stored, slope, intercept):
    """As much of the scaling and the mark as the format has. Gives the measurements."""
    has_mark = True
    if name == "gdal.tif":
        items = f'<Item role="scale">{slope}</Item><Item role="offset">{intercept}</Item>'
        tags = [
            (42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>"),
            (42113, "s", 0, str(MARK)),
        ]
        tifffile.imwrite(name, stored, metadata=None, extratags=tags)
    elif name == "imagej.tif":
        line = {"cf": 0, "c0": intercept - 2000 * slope, "c1": slope}
        tifffile.imwrite(name, (stored + 2000).astype("u2"), imagej=True, metadata=line)
        has_mark = False
    elif name.endswith(".fits"):
        unit = (fits.CompImageHDU if "tiled" in name else fits.PrimaryHDU)(stored)
        unit.header.update(BSCALE=slope, BZERO=intercept, BLANK=MARK)
        unit.writeto(name)
    elif name.endswith(".nii"):
        image = nibabel.Nifti1Image(stored.T, np.eye(4))
        image.header.set_slope_inter(slope, intercept)
        image.to_filename(name)
        has_mark = False
    elif name.endswith(".dcm"):
        write_dicom(
            name, stored, RescaleSlope=slope, RescaleIntercept=intercept, PixelPaddingValue=MARK
        )
    elif name.endswith((".h5", ".zarr")):
        write_field(name, stored, scale_factor=slope, add_offset=intercept, missing_value=MARK)
    else:
        plain = {"in.npy": np.save, "in.mrc": mrcfile.write}
        stored = stored if name in plain else (stored // 12).clip(0).astype("u1")
        plain.get(name, lambda *_: Image.fromarray(stored).save(name))(name, stored)
        return np.asarray(stored if name in plain else Image.open(name).convert("L"), float)
    return np.where(has_mark & (stored == MARK), np.nan, stored * slope + intercept)


def read_by_its_library(name):
    if name.endswith(".fits"):
        return fits.getdata(name)
    if name.endswith(".nii"):
        return nibabel.load(name).get_fdata().T
    if name.endswith(".h5"):
        return next(
            iter(xarray.load_dataset(name, engine="h5netcdf", phony_dims="sort").values())
        ).values
    if name.endswith(".zarr"):
        store = zarr.open(name)
        is_field = not hasattr(store, "shape") and "v" in store
        return (
            xarray.open_zarr(name)["v"].values
            if is_field
            else (store if hasattr(store, "shape") else store["0"])[:]
        )
    if name.endswith(".tif"):  # as GDAL and ImageJ do it
        with tifffile.TiffFile(name) as file:
            values, page, line = file.asarray(), file.pages[0], file.imagej_metadata or {}
            items = tifffile.xml2dict(page.tags.valueof(42112, "<GDALMetadata/>"))["GDALMetadata"]
        terms = [item["value"] for item in (items or {}).get("Item", ())]
        slope, intercept = terms or (line.get("c1", 1), line.get("c0", 0))
        return np.where(
            (42113 in page.tags) & (values == page.nodata),
            np.nan,
            values * float(slope) + intercept,
        )
    readers = {".npy": np.load, ".mrc": mrcfile.read}
    return readers.get(name[-4:], lambda _: np.atleast_3d(Image.open(name))[..., 0])(name)


SCALED = ["gdal.tif", "imagej.tif", "in.fits", "tiled.fits", "in.nii", "in.dcm", "in.h5"]
SCALED += ["in2.zarr", "in3.zarr"]
PLAIN = ["in.npy", "in.mrc", "in.png", "in.jpg", "in.bmp", "in.webp"]
TARGETS = [
    "tif",
    "ome.tif",
    "fits",
    "nii",
    "h5",
    "zarr",
    "ome.zarr",
    "npy",
    "mrc",
    "png",
    "bmp",
    "webp",
    "jpg",
]


def assert_every_format_holds_the_result(source, targets, slope, intercept, has_holes, options=""):
    measured = write_scaled(source, np.where(HOLES & has_holes, MARK, STORED), slope, intercept)
    if source != "in.webp":  # which Pillow wrote as colour
        np.testing.assert_allclose(read_image(source).pixels, measured, 1e-6)
    step = abs(slope) if source in SCALED else 1
    line = f"{source} --sigma {60 * step if source not in PLAIN[2:] else 5}"
    run(f"{line} -o result.npy --float")
    result = np.atleast_3d(np.load("result.npy"))[..., 0]
    result = result.T if source == "in.nii" else result
    np.testing.assert_array_equal(np.isnan(result), np.isnan(measured))
    for target in targets:
        is_photo = target in TARGETS[-4:]
        said = run(f"{line} -o out.{target} {options}", None)
        if "Error" in said:  # only for want of a type, or of colour
            assert "cannot hold" in said or "no type" in said, said
            assert (is_photo and (options or source not in PLAIN[2:])) or (target, source) == (
                "mrc",
                "in.webp",
            ), said
        elif source != "in.webp" or is_photo:
            found = np.squeeze(read_by_its_library(f"out.{target}"))
            found = found.T if source == "in.nii" and found.shape != result.shape else found
            np.testing.assert_allclose(found, result, 1e-6, 4 if target == "jpg" else 0.501 * step)


@pytest.mark.parametrize("source", SCALED + PLAIN)
def test_a_sample_of_pairs_of_formats_holds_the_result(source):
    own = [one for one in TARGETS if source.endswith(one)]
    others = TARGETS[(SCALED + PLAIN).index(source) % 7 :: 7]
    assert_every_format_holds_the_result(source, {*own, *others}, 0.25, -100.0, has_holes=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "scaling", "has_holes", "options"),
    [
        *itertools.product(
            SCALED,
            [(1.0, 0.0), (1.0, 32768.0), (1.0, -1024.0), (-0.5, 3.25)],
            [False, True],
            ["", "--float"],
        ),
        *itertools.product(PLAIN, [(1.0, 0.0)], [False], ["", "--float"]),
    ],
)
def test_every_pair_of_formats_holds_the_result(source, scaling, has_holes, options):
    assert_every_format_holds_the_result(source, TARGETS, *scaling, has_holes, options)


@given(
    st.sampled_from(["u1", "i1", "u2", "i2", "i4"]),
    st.floats(0.01, 100) | st.floats(-100, -0.01),
    st.floats(-1e6, 1e6),
    st.integers(0, 127),
    st.lists(st.floats(0, 127), min_size=1),
)
def test_a_measurement_comes_back_within_a_step_and_never_as_missing(
    dtype, slope, intercept, mark, stored
):
    storage = Storage(np.dtype(dtype), (slope, intercept), mark, marks=(mark,))
    values = np.array(stored) * slope + intercept
    found = storage.decode(storage.encode(values.copy()))
    assert (
        np.abs(found - values)
        <= abs(slope) * np.where(np.abs(np.array(stored) - mark) < 0.6, 1.01, 0.51)
    ).all()


def test_rounding_and_clipping_count_only_where_they_can_be_measured():
    def lost(clean, noisy, is_photo=False):
        planes = [(noisy[None], clean[None] + 0.01)]
        return loss(Storage(np.dtype("u2")), planes, has_marks=True, is_photo=is_photo)

    rng, picture = np.random.default_rng(0), scene(256, 256)
    for clean in picture / 500, picture / 500 + 3000 * (picture > 200):
        assert lost(clean + 0, rng.poisson(clean)) and lost(
            picture / 500 + 100, rng.poisson(picture / 500) + 100
        )
    for clean, sigma in (picture, 1), (picture, 25), (0 * picture + 3.4, 10):
        assert not lost(clean, rng.normal(clean, sigma).round())
    star = 500 + 1e5 * np.pad([[1.0]], (100, 155)) * 2
    assert lost(star, rng.poisson(gaussian_filter(star, 2)))
    assert not lost(star, rng.poisson(gaussian_filter(star, 2)), is_photo=True)


def test_every_mark_of_a_field_stays_what_it_was():
    stored = np.where(HOLES, MARK, STORED)
    stored[20, :3] = -888, 30000, -888
    attributes = {
        "_FillValue": np.int16(MARK),
        "missing_value": np.int16(-888),
        "valid_max": np.int16(9999),
    }
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("v", data=stored).attrs.update(attributes)
    run("in.h5 -o out.h5 --sigma 60"), run("in.h5 -o float.h5 --sigma 60 --float")
    missing = (stored < -500) | (stored > 9999)
    with h5py.File("out.h5") as same, h5py.File("float.h5") as floats:
        np.testing.assert_array_equal(same["v"][()][missing], stored[missing], strict=True)
        np.testing.assert_array_equal(np.isnan(floats["v"]), missing)
        assert attributes.keys() <= same["v"].attrs.keys() and set(floats["v"].attrs) == {
            "_FillValue",
            "history",
        }
        assert np.isnan(floats["v"].attrs["_FillValue"])


def test_unsigned_bytes_are_written_as_they_were_stored():
    values = (STORED // 10).clip(0, 254).astype("u1")
    write_field(
        "in.h5", np.where(HOLES, 255, values).view("i1"), _Unsigned="true", _FillValue=np.int8(-1)
    )
    run("in.h5 -o out.h5 --sigma 6")
    found = read_by_its_library("out.h5")
    np.testing.assert_array_equal(np.isnan(found), HOLES)
    assert np.nanstd(found - scene(24, 32)) < 5


def test_curves_and_scales_for_each_band_are_applied():
    values = (STORED // 12).astype("u1")
    tifffile.imwrite("in.tif", values, imagej=True, metadata={"cf": 1, "c0": 5, "c1": 2, "c2": 0.5})
    run("in.tif -o out.tif --sigma 0")
    for name in "in.tif", "out.tif":
        np.testing.assert_allclose(read_image(name).pixels, 5 + 2.0 * values + 0.5 * values**2.0)
    items = "".join(f'<Item sample="{n}" role="scale">{n + 1}</Item>' for n in range(3))
    tag = (
        42112,
        "s",
        0,
        f'<GDALMetadata>{items}<Item name="STATISTICS_MEAN">9</Item></GDALMetadata>',
    )
    tifffile.imwrite("in.tif", np.dstack(3 * [values]), metadata=None, extratags=[tag])
    run("in.tif -o out.tif --sigma 0 --overwrite")
    np.testing.assert_array_equal(read_image("out.tif").pixels, values[..., None] * [1, 2, 3])
    assert b"STATISTICS" not in Path("out.tif").read_bytes()


def test_a_mask_page_marks_missing_pixels_in_every_colour():
    with tifffile.TiffWriter("in.tif") as file:
        file.write(np.dstack(3 * [STORED // 12]).astype("u1"), metadata=None)
        file.write(~HOLES, photometric="mask", subfiletype=4, metadata=None)
    run("in.tif -o out.tif --std std.tif --sigma 5"), run("in.tif -o out.npy --sigma 5")
    for name in "out.tif", "std.tif", "out.npy":
        np.testing.assert_array_equal(np.isnan(read_image(name, -1).pixels).all(axis=-1), HOLES)
    assert "missing pixels" in run("in.tif -o out.png --sigma 5", 1)


def test_integers_that_floats_cannot_hold_are_refused():
    np.save("in.npy", STORED.astype("i8") + 2**60)
    assert "precision" in run("in.npy -o out.npy", 1)


def test_dicom_tables_padding_and_time():
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [256, 0, 16])
    table.add_new("LUTData", "US", [value**2 for value in range(256)])
    values = np.where(HOLES, np.arange(32) % 3, STORED // 12 + 10).astype("u1")
    Path("cine").mkdir()
    for number, moment in enumerate(["101502", "101500", "101501"]):
        padding = {"PixelPaddingValue": 0, "PixelPaddingRangeLimit": 2, "InstanceNumber": number}
        write_dicom(
            f"cine/IM{number}",
            values + ~HOLES * np.uint8(moment[-1]),
            ModalityLUTSequence=[table],
            AcquisitionTime=moment,
            **padding,
        )
    expected = np.where(HOLES, np.nan, (values + np.arange(3)[:, None, None]) ** 2)
    np.testing.assert_array_equal(read_image("cine").pixels, expected)
    Path("cine/IM3").write_bytes(bytes(300))
    assert "IM3" in run("cine -o out.npy", 1)


def test_a_radiograph_is_inverted_only_for_display():
    values = (STORED // 12).astype("u1")
    write_dicom("in.dcm", values, PhotometricInterpretation="MONOCHROME1")
    run("in.dcm -o out.png --sigma 0"), run("in.dcm -o out.npy --sigma 0")
    np.testing.assert_array_equal(Image.open("out.png"), 255 - np.load("out.npy"))
    np.testing.assert_array_equal(np.load("out.npy"), values)


def test_a_mask_is_placed_by_its_geometry_or_refused():
    def masked(source, mask):
        run(f"{source} -o out.npy --mask {mask} --sigma 60 --float --overwrite")
        return np.squeeze(np.load("out.npy")) == STORED

    Path("scan").mkdir()
    write_dicom(
        "scan/0.dcm",
        STORED,
        ImagePositionPatient=[-30, 40, 7],
        ImageOrientationPatient=[0, 1, 0, 0, 0, -1],
    )
    run("scan -o scan.nii --sigma 0")
    affine = nibabel.load("scan.nii").affine
    assert nibabel.affines.apply_affine(affine, [4, 2, 0]) == pytest.approx([30, -41, 6])
    turned = nibabel.as_closest_canonical(
        nibabel.Nifti1Image(HOLES.T[..., None].astype("u1"), affine)
    )
    turned.to_filename("mask.nii")
    np.testing.assert_array_equal(masked("scan", "mask.nii"), HOLES)
    nibabel.Nifti1Image(HOLES.T.astype("u1"), affine + np.eye(4, k=2)).to_filename("shifted.nii")
    assert "another grid" in run("scan -o other.npy --mask shifted.nii", 1)
    write_field("in.h5", STORED, coords={"y": np.arange(24.0)})
    write_field("mask3.zarr", HOLES[::-1], coords={"y": np.arange(24.0)[::-1]})
    np.testing.assert_array_equal(masked("in.h5", "mask3.zarr"), HOLES)


def test_the_optics_are_read_and_kept():
    channels = {"EmissionWavelength": [0.52, 610], "EmissionWavelengthUnit": ["µm", "nm"]}
    tifffile.imwrite(
        "in.ome.tif", np.stack(2 * [STORED]), metadata={"axes": "CYX", "Channel": channels}
    )
    lens = '<Instrument ID="Instrument:0"><Objective ID="O:0" LensNA="1.4"/></Instrument><Image '
    tifffile.tiffcomment(
        "in.ome.tif", tifffile.tiffcomment("in.ome.tif").replace("<Image ", lens).encode()
    )
    run("in.ome.tif -o out.ome.tif --sigma 0")
    metadata = read_image("out.ome.tif").metadata
    assert (metadata["wavelengths"], metadata["numerical aperture"]) == ([0.52, 0.61], 1.4)


def test_a_georeferenced_mask_of_another_place_is_refused():
    for name, values, east in ("in", STORED, 5e5), ("same", HOLES, 5e5), ("far", HOLES, 500060):
        tags = [(33550, "d", 3, (30, 30, 0)), (33922, "d", 6, (0, 0, 0, east, 4e6, 0))]
        tifffile.imwrite(f"{name}.tif", values, metadata=None, extratags=tags)
    run("in.tif -o out.tif --mask same.tif --sigma 60")
    assert "another grid" in run("in.tif -o other.tif --mask far.tif", 1)


def test_imagejs_inverted_table_changes_only_the_display():
    values = (STORED // 12).astype("u1")
    tifffile.imwrite("in.tif", values, imagej=True, photometric="miniswhite")
    for suffix in "tif", "npy", "png":
        run(f"in.tif -o out.{suffix} --sigma 0")
    np.testing.assert_array_equal(np.load("out.npy"), values)
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages[0].photometric == 0 and (file.asarray() == values).all()
    np.testing.assert_array_equal(Image.open("out.png"), 255 - values)
