"""What a TIFF keeps, and what is said of the rest."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from picture_files import run
from quick_denoiser import scene, with_noise

NOISY = with_noise(10 * scene(40, 56), 60).round().astype(np.uint16)
pytestmark = pytest.mark.usefixtures("folder")


def denoise(line):
    return run(f"{line} --sigma 60 --no-neighbours")


@pytest.mark.parametrize(
    "layout", [{}, {"byteorder": ">", "tile": (16, 16)}, {"bigtiff": True}, {"imagej": True}]
)
def test_every_tag_is_kept_whether_known_or_not(layout):
    tags = [
        (33550, "d", 3, (30.0, 30.0, 0.0)),
        (34737, "s", 0, "WGS 84|"),
        (315, "s", 0, "Ren\u00e9e".encode()),
        (700, "B", 8, b"<x:xmp/>"),
        (286, "2I", 1, (7, 2)),
        (64001, "h", 2, (-3, 4)),
        (64002, 7, 5, b"\x00\xff\x01\x02\x03"),
    ]
    tifffile.imwrite("in.tif", np.stack(2 * [NOISY]), extratags=tags, software="rig", **layout)
    assert "not kept" not in denoise("in.tif -o out.tif --std std.tif")
    for name in ("out.tif", "std.tif"):
        with tifffile.TiffFile("in.tif") as old, tifffile.TiffFile(name) as new:
            for code in (305, *(tag[0] for tag in tags)):
                assert new.pages[0].tags[code].value == old.pages[0].tags[code].value


def test_each_page_keeps_its_own_tags():
    with tifffile.TiffWriter("in.tif") as writer:
        for second in range(3):
            stamp = f"2020:01:02 03:04:0{second}"
            writer.write(NOISY, datetime=stamp, description=f"frame {second}", metadata=None)
    denoise("in.tif -o out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert [page.datetime.second for page in file.pages] == [0, 1, 2]
        assert [page.description for page in file.pages] == ["frame 0", "frame 1", "frame 2"]


def test_what_cannot_be_kept_is_named():
    tifffile.imwrite("in.tif", NOISY, extratags=[(33550, "d", 3, (30.0, 30.0, 0.0))])
    assert "not kept: TIFF tag ModelPixelScaleTag" in denoise("in.tif -o out.png")


def test_no_data_stays_and_no_measurement_becomes_it():
    pixels = with_noise(np.zeros((40, 56)), 60).round().astype(np.int16)
    pixels[::5, ::7] = 0
    tifffile.imwrite("in.tif", pixels, extratags=[(42113, "s", 0, "0")])
    denoise("in.tif -o out.tif --std std.tif")
    with tifffile.TiffFile("out.tif") as file:
        np.testing.assert_array_equal(file.asarray() == 0, pixels == 0)
        assert file.pages[0].tags[42113].value == "0" and file.asarray().std() < 30
    np.testing.assert_array_equal(np.isnan(tifffile.imread("std.tif")), pixels == 0)
    denoise("in.tif -o out.npy")
    np.testing.assert_array_equal(np.isnan(np.load("out.npy")), pixels == 0)
    assert "no-data value" in denoise("in.tif -o whole.npy --keep-type")


def test_a_far_no_data_value_does_not_leak():
    pixels = NOISY.astype(np.float32)
    pixels[::5, ::7] = lowest = np.finfo(np.float32).min
    tifffile.imwrite("in.tif", pixels, extratags=[(42113, "s", 0, "-3.40282346638528860e+38")])
    denoise("in.tif -o out.tif")
    found = tifffile.imread("out.tif")
    assert (found[::5, ::7] == lowest).all()
    assert (found - 10 * scene(40, 56))[pixels > lowest].std() < 36


def test_each_file_of_an_ome_set_holds_its_own_planes(folder):
    images = "".join(
        f'<Image ID="Image:{at}"><Pixels ID="Pixels:{at}" DimensionOrder="XYCZT" Type="uint16" '
        'SizeX="56" SizeY="40" SizeC="1" SizeZ="1" SizeT="2" TimeIncrement="7.5">'
        f'<TiffData PlaneCount="2"><UUID FileName="{at}.ome.tif">urn:uuid:{at}</UUID></TiffData>'
        "</Pixels></Image>"
        for at in range(3)
    )
    xml = f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">{images}</OME>'
    for at in range(3):
        planes = np.stack(2 * [NOISY + 5000 * at])
        tifffile.imwrite(f"{at}.ome.tif", planes, description=xml, metadata=None, ome=False)
    denoise(". -o out")
    for at in range(3):
        with tifffile.TiffFile(f"out/{at}.ome.tif") as file:
            assert len(file.pages) == 2 and 'TimeIncrement="7.5"' in file.ome_metadata
            assert file.asarray().mean() == pytest.approx(NOISY.mean() + 5000 * at, abs=5)


def test_imagej_units_are_converted_and_may_hold_a_micro_sign(folder):
    header = {"axes": "TYX", "finterval": 2, "tunit": "min", "unit": "XXm"}
    tifffile.imwrite(
        "in.tif", np.stack(2 * [NOISY]), imagej=True, resolution=(4, 4), metadata=header
    )
    source = folder / "in.tif"
    source.write_bytes(source.read_bytes().replace(b"XXm", "\u00b5m".encode()))
    denoise("in.tif -o out.tif")
    denoise("out.tif -o out.ome.tif")
    xml = tifffile.tiffcomment("out.ome.tif")
    assert 'TimeIncrement="120.0"' in xml and 'PhysicalSizeX="0.25"' in xml


def test_white_at_zero_follows_the_bits_that_are_used():
    bits = np.unpackbits(NOISY.astype(">u2").view("u1")).reshape(-1, 16)[:, 4:]
    packed = np.packbits(bits).reshape(len(NOISY), -1)
    tifffile.imwrite("in.tif", packed, photometric="miniswhite", metadata=None)
    with tifffile.TiffFile("in.tif", mode="r+") as file:
        for tag, value in {"ImageWidth": NOISY.shape[1], "BitsPerSample": 12}.items():
            file.pages[0].tags[tag].overwrite(value)
    denoise("in.tif -o out.tif")
    assert (tifffile.imread("out.tif") - 10 * scene(40, 56)).std() < 36


def test_associated_alpha_is_kept_in_tiff_and_divided_out_of_png():
    pixels = np.full((16, 16, 4), (40, 20, 10, 51), np.uint8)
    tifffile.imwrite("in.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    denoise("in.tif -o out.tif"), denoise("in.tif -o out.png")
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages[0].extrasamples == (1,) and (file.asarray() == pixels).all()
    assert Image.open("out.png").getpixel((3, 3)) == (200, 100, 50, 51)
