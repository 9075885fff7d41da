"""Reading and writing picture files."""

import ast
import gc
import struct
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

import hdphmt
from hdphmt._io.files import Reading
from hdphmt._io.images import list_images, open_image, read_grey, read_image
from hdphmt._io.results import write_series
from hdphmt_core.runtime.model_file import load_model, save_model
from picture_files import write_image

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def values(shape, dtype=np.uint8):
    top = np.iinfo(dtype).max if np.dtype(dtype).kind in "iu" else 1000
    return np.random.default_rng(0).integers(0, top, shape).astype(dtype)


def copied(source, name, channel_axis=None):
    target = source.with_name(name)
    with open_image(source, Reading(channel_axis)) as found:
        write_series(target, [one.series for one in found], name=target)
    return target


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "channel_axis"),
    [
        ("a.png", (5, 7, 3), np.uint16, -1),
        ("a.PNG", (1, 1), np.uint8, None),
        ("a.png", (1, 1, 3), np.uint8, -1),
        ("a.tif", (6, 5, 7), np.int16, None),
        ("a.tif", (3, 5, 7), np.float32, None),
        ("a.ome.tif", (2, 6, 5, 7), np.uint16, None),
        ("a.npy", (2, 5, 7), np.float64, None),
        ("a.bmp", (5, 7, 3), np.uint8, -1),
        ("a.webp", (5, 7, 3), np.uint8, -1),
    ],
)
def test_an_array_comes_back_from_its_file(tmp_path, name, shape, dtype, channel_axis):
    pixels = values(shape, dtype)
    write_image(tmp_path / name, pixels, channel_axis)
    image = read_image(tmp_path / name)
    np.testing.assert_array_equal(image.pixels, pixels, strict=True)
    assert image.channel_axis == channel_axis


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_read_and_written_as_it_is_displayed(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    source = tmp_path / f"in{suffix}"
    Image.fromarray(values((6, 9, 3))).save(source, exif=exif, icc_profile=PROFILE, dpi=(254, 508))

    def displayed(path):
        with path.open("rb") as file, Image.open(file) as image:
            return np.asarray(ImageOps.exif_transpose(image)), image.info

    expected = displayed(source)[0]
    np.testing.assert_array_equal(read_image(source).pixels, expected)
    for name in ("out.png", "out.tif"):
        pixels, info = displayed(copied(source, name))
        np.testing.assert_array_equal(pixels, expected)
        assert info["icc_profile"] == PROFILE
    across_and_down = displayed(tmp_path / "out.png")[1]["dpi"]
    assert across_and_down == pytest.approx((508, 254) if orientation > 4 else (254, 508))


def test_an_ome_stack_keeps_its_axes_and_header(tmp_path):
    pixels = values((2, 3, 4, 5, 7), np.uint16)
    header = {"axes": "TCZYX", "PhysicalSizeX": 0.11, "Channel": {"Name": ["DAPI", "GFP", "µ"]}}
    tifffile.imwrite(tmp_path / "in.ome.tif", pixels, metadata=header, photometric="minisblack")
    with tifffile.TiffFile(copied(tmp_path / "in.ome.tif", "out.ome.tif")) as file:
        assert (file.series[0].kind, file.series[0].axes) == ("ome", "TCZYX")
        np.testing.assert_array_equal(file.asarray(), pixels)
        assert all(part in file.ome_metadata for part in ('SizeX="0.11"', '"DAPI"', '"µ"'))


@pytest.mark.parametrize("truncate", [False, True])
def test_an_imagej_stack_keeps_its_calibration(tmp_path, truncate):
    pixels, source = values((4, 2, 5, 7), np.uint16), tmp_path / "in.tif"
    header = {"axes": "ZCYX", "spacing": 0.5, "unit": "um"}
    options = {"resolution": (4, 4), "byteorder": ">", "truncate": truncate}
    tifffile.imwrite(source, pixels, imagej=True, metadata=header, **options)
    with tifffile.TiffFile(copied(source, "out.tif")) as file:
        np.testing.assert_array_equal(file.asarray(), pixels)
        assert file.series[0].axes == "ZCYX"
        assert (file.imagej_metadata["spacing"], file.pages[0].resolution) == (0.5, (4, 4))
    with tifffile.TiffFile(copied(source, "out.ome.tif")) as file:
        assert 'PhysicalSizeX="0.25"' in file.ome_metadata


def test_a_palette_is_colours_but_a_display_table_is_not(tmp_path):
    indices, ramp = values((5, 7)), np.zeros((3, 256), np.uint16)
    ramp[1] = np.arange(256) * 256
    tifffile.imwrite(tmp_path / "palette.tif", indices, colormap=ramp)
    tifffile.imwrite(tmp_path / "table.tif", indices, colormap=ramp, imagej=True)
    np.testing.assert_array_equal(read_image(tmp_path / "palette.tif").pixels[..., 1], indices)
    with tifffile.TiffFile(copied(tmp_path / "table.tif", "out.tif")) as file:
        np.testing.assert_array_equal(file.asarray(), indices)
        np.testing.assert_array_equal(file.pages[0].colormap, ramp)


def test_white_is_zero_is_read_as_it_looks_and_kept(tmp_path):
    pixels = values((5, 7))
    tifffile.imwrite(tmp_path / "in.tif", pixels, photometric="miniswhite")
    np.testing.assert_array_equal(read_grey(tmp_path / "in.tif"), 255 - pixels)
    np.testing.assert_array_equal(tifffile.imread(copied(tmp_path / "in.tif", "out.tif")), pixels)


def test_every_image_of_a_file_is_kept(tmp_path):
    with tifffile.TiffWriter(tmp_path / "in.ome.tif") as writer:
        writer.write(values((5, 5, 7)), metadata={"axes": "ZYX"})
        writer.write(values((8, 6)))
    with tifffile.TiffFile(copied(tmp_path / "in.ome.tif", "out.ome.tif")) as file:
        assert [series.shape for series in file.series] == [(5, 5, 7), (8, 6)]
        np.testing.assert_array_equal(file.series[1].asarray(), values((8, 6)))


@pytest.mark.parametrize("name", ["in.npy", "in.tif"])
def test_an_unnamed_last_axis_of_three_needs_the_option(tmp_path, name):
    pixels = values((5, 7, 3), np.float32)
    np.save(tmp_path / "in.npy", np.asfortranarray(pixels))
    tifffile.imwrite(tmp_path / "in.tif", pixels, photometric="minisblack")
    with pytest.raises(hdphmt.Error, match="--channel-axis"):
        read_image(tmp_path / name)
    np.testing.assert_array_equal(read_image(copied(tmp_path / name, "out.tif", -1)).pixels, pixels)


def test_the_contents_decide_the_format(tmp_path):
    Image.fromarray(np.dstack(3 * [values((5, 7))])).save(tmp_path / "really-png.jpg", "PNG")
    np.testing.assert_array_equal(read_grey(tmp_path / "really-png.jpg"), values((5, 7)))


@pytest.mark.parametrize(
    ("name", "pixels", "cause"),
    [
        ("a.jpg", values((5, 7), np.uint16), "uint16"),
        ("a.png", values((5, 7), np.float32), "float32"),
        ("a.png", values((2, 5, 7)), "stack"),
        ("a.xyz", values((5, 7)), "format"),
    ],
)
def test_a_format_that_would_lose_data_is_refused(tmp_path, name, pixels, cause):
    with pytest.raises(hdphmt.Error, match=cause):
        write_image(tmp_path / name, pixels)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.ome.tif", "a.npy"])
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_a_file_cut_short_is_named(tmp_path, name, share):
    path = tmp_path / name
    write_image(path, values((5, 64, 64) if "tif" in name else (64, 64)))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(hdphmt.Error, match=name):
        read_image(path)


def test_a_header_over_the_limit_is_refused_before_decoding(tmp_path):
    png = bytearray(imagecodecs.png_encode(values((4, 4))))
    png[16:24] = struct.pack(">II", 60000, 60000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    jpeg = bytearray(imagecodecs.jpeg8_encode(values((8, 8))))
    size = jpeg.index(b"\xff\xc0") + 5
    jpeg[size : size + 4] = struct.pack(">HH", 60000, 60000)
    (tmp_path / "a.jpg").write_bytes(jpeg)
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (60000, 60000)}
        np.lib.format.write_array_header_1_0(file, header)
    for name in ("a.tif", "a.ome.tif"):
        write_image(tmp_path / name, values((8, 8)))
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages[0].tags[tag].overwrite(60000)
    xml = tifffile.tiffcomment(tmp_path / "a.ome.tif")
    tifffile.tiffcomment(tmp_path / "a.ome.tif", xml.replace('SizeT="1"', 'SizeT="2000000000"'))
    for path in list_images(tmp_path):
        with pytest.raises(hdphmt.Error, match="over the limit"), open_image(path):
            pass


def test_a_folder_is_listed_without_its_strays(tmp_path):
    (tmp_path / "inner.png").mkdir()
    for name in ("b.JPG", "a.tif", "._a.tif", "Thumbs.db", "notes.txt", "inner.png/c.png"):
        (tmp_path / name).touch()
    assert [path.name for path in list_images(tmp_path)] == ["a.tif", "b.JPG"]
    assert list_images(tmp_path, recursive=True)[-1].name == "c.png"


def test_every_public_sample_file_survives_a_copy(data_folder, tmp_path):
    folders = (data_folder / "formats" / name for name in ("png", "tiff", "exif"))
    sources = [source for folder in folders for source in list_images(folder)]
    assert len(sources) > 100
    for source in sources:
        (link := tmp_path / source.name).symlink_to(source.resolve())
        target = copied(link, "copy.tif" if source.suffix == ".jpg" else f"copy{source.suffix}")
        with open_image(source) as before, open_image(target) as after:
            for old, new in zip(before, after, strict=True):
                assert old.alpha == new.alpha
                np.testing.assert_array_equal(old.array[()], new.array[()], strict=True)


def test_threads_read_numpy_files_at_once(tmp_path):
    """Before Python 3.11.8, a header's parsing failed if another thread parsed one meanwhile."""
    np.save(tmp_path / "a.npy", np.eye(4))
    save_model(tmp_path / "a.npz", "eye", np.eye(4))

    def read(number, depth):  # the clash shows only between stacks of different depths
        if depth:
            return read(number, depth - 1)
        if number % 2:
            return read_image(tmp_path / "a.npy").pixels
        return load_model(tmp_path / "a.npz")[1]

    def switch_threads(*_):
        if sys._getframe(1).f_code is ast.parse.__code__:
            time.sleep(1e-4)

    read(0, 0), read(1, 0)  # the imports, before collections become slow
    thresholds = gc.get_threshold()
    gc.callbacks.append(switch_threads), gc.set_threshold(1, 10**6, 10**6)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(read, range(16), range(16)))
    finally:
        gc.callbacks.remove(switch_threads), gc.set_threshold(*thresholds)
    np.testing.assert_array_equal(found, [np.eye(4)] * 16)
