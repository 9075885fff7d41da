"""Scientific formats: each result is reopened with its field's own library."""

import gzip
import json
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

import hdphmt
from hdphmt._io.images import open_image, read_image
from picture_files import run, write_dicom, write_image
from quick_denoiser import QUICK, LocalWiener, scene, with_noise

fits = pytest.importorskip("astropy.io.fits")
h5py, mrcfile, nibabel, pydicom, zarr = map(
    pytest.importorskip, ["h5py", "mrcfile", "nibabel", "pydicom", "zarr"]
)

CLEAN = 10 * scene(40, 56)
VOLUME = with_noise(np.stack(5 * [CLEAN]), 60).round().astype(np.int16)
KNOWN = "--sigma 60 --no-neighbours"
pytestmark = pytest.mark.usefixtures("folder")


def assert_denoised(values, clean=CLEAN, sigma=60):
    assert np.sqrt(np.mean((values - clean) ** 2)) < 0.6 * sigma


def ome_pixels(name):
    return tifffile.xml2dict(tifffile.tiffcomment(name))["OME"]["Image"]["Pixels"]


@pytest.mark.parametrize(("kind", "order"), [("Nifti1Image", "<"), ("Nifti2Image", ">")])
def test_nifti_keeps_its_affine_scaling_and_extensions(kind, order):
    affine = np.array([[0, -2, 0, 9], [1.5, 0, 0, -4], [0, 0, 3, 7], [0, 0, 0, 1]])
    make = getattr(nibabel, kind)
    image = make(VOLUME.T, affine, make.header_class(endianness=order), dtype="i2")
    image.header.set_slope_inter(0.5, -100)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"subject 7"))
    image.to_filename("in.nii.gz")
    said = run("in.nii.gz -o out.nii.gz --std std.nii --sigma 30 --no-neighbours")
    old, new, std = map(nibabel.load, ["in.nii.gz", "out.nii.gz", "std.nii"])
    assert new.header == old.header and "not kept" not in said
    assert (new.dataobj.slope, new.dataobj.inter) == (0.5, -100)
    assert new.header.extensions[0].get_content() == b"subject 7"
    assert_denoised(new.get_fdata().T, CLEAN / 2 - 100, 30)
    np.testing.assert_array_equal(std.affine, affine)
    assert 0 < std.get_fdata().mean() < 30
    assert "NIfTI header" in run("in.nii.gz -o out.ome.tif --sigma 30")
    assert_denoised(tifffile.imread("out.ome.tif"), CLEAN / 2 - 100, 30)
    assert ome_pixels("out.ome.tif")["PhysicalSizeZ"] == 3000


def test_a_single_sagittal_slice_is_a_picture():
    nibabel.Nifti1Image(VOLUME[:1], np.eye(4)).to_filename("in.nii")
    run(f"in.nii -o out.nii {KNOWN}")
    assert_denoised(nibabel.load("out.nii").get_fdata())


def test_mrc_keeps_its_header_and_renews_its_statistics():
    with mrcfile.new("in.mrc", VOLUME) as file:
        file.voxel_size, file.header.origin = (1.5, 1.5, 4), (1, 2, 3)
        file.set_extended_header(np.frombuffer(80 * b"x", "V1"))
        file.header.exttyp = b"CCP4"
    run(f"in.mrc -o out.mrc {KNOWN}")
    assert mrcfile.validate("out.mrc")
    with mrcfile.open("out.mrc") as file:
        assert (file.voxel_size.item(), file.header.origin.item()) == ((1.5, 1.5, 4), (1, 2, 3))
        assert file.data.dtype == np.int16 and file.extended_header.tobytes() == 80 * b"x"
        assert_denoised(file.data)


@pytest.mark.parametrize("kind", ["ImageHDU", "CompImageHDU"])
def test_fits_keeps_its_wcs_and_its_other_extensions(kind):
    science = getattr(fits, kind)(VOLUME[0].astype(np.uint16), name="SCI")
    science.header.update(CTYPE1="RA---TAN", CRVAL1=(83.6, "degrees"))
    errors = fits.ImageHDU(VOLUME[1].astype("f4"), name="ERR")
    table = fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1, 2])])
    fits.HDUList([fits.PrimaryHDU(), science, errors, table]).writeto("in.fits", checksum=True)
    assert "only SCI" in run(f"in.fits -o out.fits --std std.fits {KNOWN}")
    with fits.open("in.fits") as old, fits.open("out.fits", checksum=True) as new:
        sums = ["CHECKSUM", "DATASUM"]
        del new[1].header["HISTORY"]
        assert fits.HeaderDiff(old[1].header, new[1].header, ignore_keywords=sums).identical
        assert type(new[1]) is type(old[1]) and new[1].data.dtype == np.uint16
        assert_denoised(new[1].data)
        np.testing.assert_array_equal(new["ERR"].data, fits.getdata("std.fits", "SCI"))
        assert new[3].data["flux"].tolist() == [1, 2]
    assert 0 < fits.getdata("std.fits", "SCI").mean() < 60
    run(f"in.fits -o out.png {KNOWN}")
    assert_denoised(read_image("out.png").pixels)


def test_a_blank_in_fits_is_no_data():
    values = VOLUME[0].copy()
    values[::7, ::5] = -32768
    unit = fits.PrimaryHDU(values)
    unit.header["BLANK"] = -32768
    unit.writeto("in.fits")
    run(f"in.fits -o out.fits {KNOWN}")
    run(f"in.fits -o float.fits --float {KNOWN}")
    for name in ("out.fits", "float.fits"):
        found = fits.getdata(name)
        np.testing.assert_array_equal(np.isnan(found), values == -32768)
        assert_denoised(np.where(np.isnan(found), CLEAN, found))


def test_hdf5_keeps_its_chunks_attributes_and_other_data():
    with h5py.File("in.h5", "w") as file:
        raw = file.create_dataset("a/raw", data=VOLUME, chunks=(2, 16, 16), compression="gzip")
        raw.attrs["element_size_um"], file.attrs["by"] = [2, 0.5, 0.5], "us"
        file["affine"], file["depth"] = np.eye(4), np.arange(5.0)
        file["depth"].make_scale()
        raw.dims[0].attach_scale(file["depth"])
    for options, dtype in ("", np.int16), ("--float --overwrite", np.float32):
        run(f"in.h5 -o out.h5 {KNOWN} {options}")
        with h5py.File("out.h5") as file:
            raw = file["a/raw"]
            assert (raw.chunks, raw.compression, raw.dtype) == ((2, 16, 16), "gzip", dtype)
            assert file.attrs["by"] == "us" and raw.attrs["element_size_um"][0] == 2
            assert raw.dims[0][0].name == "/depth" and (file["affine"][()] == np.eye(4)).all()
            assert_denoised(raw[()])


def test_one_of_several_arrays_is_chosen_by_name():
    with h5py.File("in.h5", "w") as file:
        file["raw"], file["labels"] = VOLUME, VOLUME // 500
    assert "--dataset: labels (5, 40, 56), raw (5, 40, 56)" in run("in.h5 -o out.h5", 1)
    assert "It holds labels" in run("in.h5 -o out.h5 --dataset ra", 1)
    run(f"in.h5 -o out.h5 --dataset /raw {KNOWN}")
    with h5py.File("out.h5") as file:
        assert_denoised(file["raw"][()])
        np.testing.assert_array_equal(file["labels"], VOLUME // 500)


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_keeps_its_labels_and_gets_a_new_pyramid(version):
    axes = [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    levels = [
        {"path": str(n), "coordinateTransformations": [{"type": "scale", "scale": [900, s, s]}]}
        for n, s in enumerate([100, 200])
    ]
    ome = {"multiscales": [{"axes": axes, "datasets": levels}]}
    root = zarr.create_group("in.zarr", zarr_format=version)
    root.attrs.update(ome if version == 2 else {"ome": ome})
    shards = {"shards": (4, 32, 32)} if version == 3 else {}
    root.create_array("0", data=VOLUME, chunks=(2, 16, 16), **shards)
    root.create_array("1", data=VOLUME[:, ::2, ::2])
    root.create_group("labels").create_array("cells", data=VOLUME // 500)
    for options in ("", "--overwrite"):
        run(f"in.zarr/ -o out.zarr/ {KNOWN} {options}")
    new = zarr.open("out.zarr", mode="r")
    assert dict(new.attrs) == dict(root.attrs)
    assert new["0"].metadata.update_attributes({}) == root["0"].metadata
    assert_denoised(new["0"][:])
    means = new["0"][:].reshape(5, 20, 2, 28, 2).mean(axis=(2, 4))
    np.testing.assert_array_equal(new["1"][:], means.round())
    np.testing.assert_array_equal(new["labels/cells"][:], VOLUME // 500)
    run(f"in.zarr -o out.ome.tif {KNOWN}")
    assert ome_pixels("out.ome.tif")["PhysicalSizeZ"] == 0.9
    assert "inside" in run("in.zarr -o in.zarr/clean.zarr", 1)


def test_a_folder_that_is_no_store_is_never_replaced(folder):
    write_image("in.tif", VOLUME)
    (folder / "out.zarr").mkdir()
    (folder / "out.zarr/thesis.txt").write_text("mine")
    run(f"in.tif -o out.zarr --overwrite {KNOWN}")
    assert (folder / "out.zarr/thesis.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["a.nii", "a.mrc", "a.h5", "a.ome.zarr", "a.ome.tif"])
def test_pixel_sizes_convert_between_formats(name):
    header = {"axes": "ZYX", "unit": "nm", "spacing": 500}
    tifffile.imwrite("in.tif", VOLUME, imagej=True, resolution=(0.01, 0.02), metadata=header)
    run(f"in.tif -o {name} {KNOWN}")
    run(f"{name} -o back.ome.tif --sigma 0")
    pixels = ome_pixels("back.ome.tif")
    assert [pixels[f"PhysicalSize{axis}"] for axis in "XYZ"] == pytest.approx([0.1, 0.05, 0.5])
    assert_denoised(tifffile.imread("back.ome.tif"))


def write_ct(path, pixels, depth=0.0, slope=1, syntax=None):
    elements = {"RescaleSlope": slope, "RescaleIntercept": -1024}
    write_dicom(path, pixels, syntax, ImagePositionPatient=[0, 0, depth], **elements)


def test_a_dicom_series_becomes_one_volume_in_order_of_place(folder):
    (folder / "scan").mkdir()
    for name, at in zip("cadbe", range(5), strict=True):
        write_ct(f"scan/{name}", VOLUME[at] + np.int16(500 * at), 2.5 * at)
    assert "DICOM header" in run(f"scan -o out {KNOWN}")
    volume, pixels = tifffile.imread("out/scan.ome.tif"), ome_pixels("out/scan.ome.tif")
    assert volume.dtype == np.int16
    assert_denoised(volume, CLEAN - 1024 + 500 * np.arange(5)[:, None, None])
    assert [pixels[f"PhysicalSize{axis}"] for axis in "XYZ"] == [250, 500, 2500]
    write_ct("scan/a", VOLUME[1], 2.5, slope=2)
    np.testing.assert_array_equal(read_image("scan").pixels[1], 2 * VOLUME[1] - 1024)
    assert ".ome.tif" in run("scan/a -o out.dcm", 1)


def test_losslessly_compressed_dicom_is_read():
    import imagecodecs

    pixels = VOLUME[0].astype(np.uint16)
    for syntax in (
        (pydicom.uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (pydicom.uid.JPEGLosslessSV1, imagecodecs.ljpeg_encode),
    ):
        write_ct("in.dcm", pixels, syntax=syntax)
        np.testing.assert_array_equal(read_image("in.dcm").pixels, VOLUME[0] - 1024)


def written(name):
    if name.endswith(".dcm"):
        write_ct(name, VOLUME[0])
    else:
        write_image(name, VOLUME)
    return Path(name)


def assert_refused(folder, name):
    before = set(folder.iterdir())
    said = run(f"{name} -o out.ome.tif --std std.tif {KNOWN}", 1)
    assert name in said.splitlines()[-1] and set(folder.iterdir()) == before
    return said


@pytest.mark.parametrize(
    "name", ["a.nii", "a.nii.gz", "a.mrc", "a.fits", "a.h5", "a.zarr", "a.dcm"]
)
@pytest.mark.parametrize("share", [0.01, 0.6])
def test_a_file_cut_short_gets_a_message_and_leaves_nothing(folder, name, share):
    path = written(name)
    path = next(path.glob("c/4/0/0")) if path.is_dir() else path
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert_refused(folder, name)


def overwrite(path, at, form, *values):
    data = bytearray(path.read_bytes())
    struct.pack_into(form, data, at, *values)
    path.write_bytes(data)


@pytest.mark.parametrize("shape", [(5, 32000, 32000), (32000, 32000, 32000), (1, 10**9, 10**9)])
def test_an_absurd_size_gets_a_message_and_leaves_nothing(folder, shape):
    overwrite(written("a.mrc"), 0, "<3i", *shape[::-1])
    header = fits.Header.fromfile(written("a.fits"))
    header.update({f"NAXIS{3 - at}": length for at, length in enumerate(shape)})
    overwrite(Path("a.fits"), 0, "2880s", header.tostring().encode())
    nibabel.Nifti2Image(VOLUME, None).to_filename("a.nii")
    overwrite(Path("a.nii"), 24, "<3q", *shape[::-1])
    Path("a.nii.gz").write_bytes(gzip.compress(Path("a.nii").read_bytes()))
    data = pydicom.dcmread(written("a.dcm"))
    data.NumberOfFrames, data.Rows, data.Columns = (
        shape[0] ** 2,
        *np.minimum(shape[1:], 65535).tolist(),
    )
    data.save_as("a.dcm")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("data", shape, "i2", chunks=(1, 64, 64))
    array = written("a.zarr") / "zarr.json"
    array.write_text(json.dumps(json.loads(array.read_text()) | {"shape": shape}))
    for path in sorted(folder.iterdir()):
        assert_refused(folder, path.name)


@pytest.mark.parametrize(
    ("name", "library"),
    [("a.nii", "nibabel"), ("a.mrc", "mrcfile"), ("a.h5", "h5py"), ("a.zarr", "zarr")],
)
def test_without_its_library_a_format_names_the_command_that_installs_it(
    monkeypatch, name, library
):
    written(name), written("a.tif")
    monkeypatch.setitem(sys.modules, library, None)
    for line in (f"{name} -o out.tif", f"a.tif -o b{name}"):
        assert 'pip install "hdphmt[formats]"' in run(line, 1)


@pytest.mark.parametrize("suffix", [".czi", ".nd2", ".lif"])
def test_a_microscopes_file_becomes_ome_tiff(data_folder, folder, suffix):
    (source,) = (data_folder / "formats/scientific").glob(f"*{suffix}")
    if suffix == ".czi":
        with pytest.importorskip("czifile").CziFile(source) as file:
            wanted, step, channel = list(file.asarray().squeeze()), 0.19564, "ChA"
        optics = 0.5786, 1.4, 1.518
    elif suffix == ".nd2":
        wanted, step, channel = [pytest.importorskip("nd2").imread(source)], 0.32339, "FITC BP"
        optics = 0.512, 0.75, 1
    else:
        with pytest.importorskip("liffile").LifFile(source) as file:
            wanted, step, channel = [one.asarray() for one in file.images], 0.10481, "550 nm"
        optics = 0.55, 1.3, 1.46
    run(f"{source} -o out.ome.tif --sigma 0 --no-neighbours")
    with tifffile.TiffFile("out.ome.tif") as file:
        for series, pixels in zip(file.series, wanted, strict=True):
            np.testing.assert_array_equal(series.asarray(), pixels, strict=True)
    with open_image("out.ome.tif") as found:
        metadata = found[0].series.metadata
    assert metadata["pixel size"]["X"] == pytest.approx(step, rel=1e-3)
    assert metadata["channel names"][0] == channel
    found = metadata["wavelengths"][0], metadata["numerical aperture"], metadata["refractive index"]
    assert found == pytest.approx(optics, rel=1e-3)
    for share in (0.01, 0.6):
        data = source.read_bytes()
        (folder / f"cut{suffix}").write_bytes(data[: int(share * len(data))])
        Path("out.ome.tif").unlink(missing_ok=True)
        assert_refused(folder, f"cut{suffix}")


def test_a_file_gives_what_its_array_gives():
    turned = VOLUME.transpose(1, 0, 2)
    zarr.create_array("in.zarr", data=turned, chunks=(16, 3, 16))
    run("in.zarr -o out.zarr --axes YZX --float --sigma 60")
    expected = hdphmt.denoise(turned, 60, axes="YZX", **QUICK)
    np.testing.assert_array_equal(zarr.open("out.zarr")[:], expected, strict=True)


def test_planes_too_large_for_memory_go_in_sections(monkeypatch):
    clean = np.stack([scene(150, 170), scene(150, 170)[::-1]])
    mask = np.random.default_rng(1).random(clean.shape[1:]) < 0.02
    zarr.create_array("in.zarr", data=np.where(mask, 1e4, with_noise(clean)), chunks=(2, 32, 32))
    np.save("mask.npy", mask)
    options = "--sigma 10 --mask mask.npy --no-neighbours --set passes=[]"
    run(f"in.zarr -o whole.zarr {options}")
    monkeypatch.setattr("hdphmt._io.files.MAX_WHOLE_VALUES", 100)
    monkeypatch.setattr("hdphmt._io.array_stack.SECTION_SIDE", 64)
    monkeypatch.setattr("hdphmt._io.array_stack.SECTION_MARGIN", 16)
    shapes, apply = set(), LocalWiener.apply
    monkeypatch.setattr(LocalWiener, "apply", lambda *a: shapes.add(a[2].pixels.shape) or apply(*a))
    run(f"in.zarr -o parts.zarr {options}")
    assert shapes == {(1, 96, 96)}
    np.testing.assert_allclose(zarr.open("parts.zarr")[:], zarr.open("whole.zarr")[:], atol=1e-3)
