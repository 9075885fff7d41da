"""An output says what was done and holds nothing that it should not, and a repeat completes it."""

import base64
import io
import multiprocessing
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from PIL import Image

import hdphmt
from hdphmt._io.images import read_image
from hdphmt.cli import main
from picture_files import run, write_image
from quick_denoiser import QUICK, LocalWiener, scene, with_noise

fits = pytest.importorskip("astropy.io.fits")
h5py, zarr = map(pytest.importorskip, ["h5py", "zarr"])
pytestmark = pytest.mark.usefixtures("folder")

NOISY = with_noise(scene(32, 40)).astype(np.float32)
BYTES = NOISY.clip(0, 255).astype(np.uint8)


def contents(folder):
    """Every file's bytes, and every folder, hidden or not."""
    found = Path(folder).rglob("*")
    return {path.relative_to(folder): path.is_dir() or path.read_bytes() for path in found}


@pytest.mark.parametrize(
    "suffix",
    [
        "tif",
        "ome.tif",
        "png",
        "jpg",
        "bmp",
        "webp",
        "npy",
        "fits",
        "nii.gz",
        "mrc",
        "h5",
        "zarr",
        "ome.zarr",
    ],
)
def test_a_result_says_what_was_done_and_is_not_done_twice(folder, suffix):
    np.save("bild_é.npy", BYTES), np.save("mask.npy", BYTES < 0)
    line = f"{folder}/bild_é.npy -o out.{suffix} --mask {folder}/mask.npy --sigma 11"
    run(line)
    assert "done already" in run(line)
    in_place = f"out.{suffix} -o out.{suffix} --sigma 3 --seed 7 --overwrite"
    run(in_place)
    once = contents(folder)
    assert "done already" in run(in_place) and contents(folder) == once
    said = " ".join(CliRunner().invoke(main, ["inspect", f"out.{suffix}"]).stdout.split())
    for part in (
        hdphmt.__version__,
        "--sigma 11",
        "--mask mask.npy",
        "--seed 7",
        "white noise, sigma 3",
    ):
        assert part in said
    assert not any(data is not True and bytes(folder) in data for data in once.values())


def test_a_result_of_other_settings_or_another_input_is_in_the_way():
    np.save("in.npy", NOISY)
    run("in.npy -o out.npy --std std.npy --sigma 10"), run("in.npy -o same.npy --sigma 10 --jobs 1")
    assert Path("same.npy").read_bytes() == Path("out.npy").read_bytes()
    assert "exists" in run("in.npy -o std.npy --sigma 10", 1)
    assert "exists" in run("in.npy -o out.npy --sigma 11", 1)
    np.save("in.npy", NOISY + 1)
    assert "exists" in run("in.npy -o out.npy --sigma 10", 1)


def test_a_repeat_writes_what_is_missing_and_clears_what_a_kill_left(folder, monkeypatch):
    zarr.create_array("in.zarr", data=NOISY)
    line = "in.zarr -o out.zarr --std std.npy --sigma 10"
    run(line)
    whole = contents(folder)
    for name, remove in ("out.zarr", shutil.rmtree), ("std.npy", os.remove):
        remove(name)
        with monkeypatch.context() as killed:
            killed.setattr(shutil, "rmtree", lambda *_, **__: None)
            run(line)
        assert contents(folder) != whole
        run(line)
        assert contents(folder) == whole


def test_a_store_that_was_moved_aside_when_the_run_was_killed_comes_back(folder, monkeypatch):
    zarr.create_array("in.zarr", data=NOISY)
    with monkeypatch.context() as killed:
        killed.setattr("hdphmt_core.runtime.files._put_back", lambda _: None)
        killed.setattr(shutil, "rmtree", lambda *_, **__: None)
        killed.setattr(
            Path, "replace", lambda *a: os.replace(*a) if a[0].is_file() else sys.exit(9)
        )
        run(". -o . --overwrite --sigma 10", 9)
    assert not Path("in.zarr").exists()
    run(". -o . --overwrite --sigma 10")
    assert [path.name for path in folder.iterdir()] == ["in.zarr"]
    np.testing.assert_array_equal(zarr.open("in.zarr")[:], hdphmt.denoise(NOISY, 10, **QUICK))


@pytest.mark.slow
@pytest.mark.parametrize("output", ["out", "frames --overwrite"])
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_stopped_at_random_and_repeated_ends_as_an_unbroken_one(output, stop):
    Path("start/frames").mkdir(parents=True)
    for number in range(2):
        pixels = with_noise(scene(32, 40), seed=number).clip(0, 255).astype(np.uint8)
        for suffix in ("tif", "ome.tif", "png", "npy", "h5", "nii.gz", "zarr"):
            write_image(f"start/frames/{suffix[:2]}{number}.{suffix}", pixels)
    line = f"frames -o {output} --std std --sigma 10 --jobs 2"
    run("start/frames -o warm --sigma 10")  # so that the forks spend their time on the files

    def start(name):
        if not Path(name).exists():
            shutil.copytree("start", name)
        fork = multiprocessing.get_context("fork")
        (process := fork.Process(target=lambda: (os.chdir(name), run(line)))).start()
        return process

    def status(process):
        process.join()
        return process.exitcode

    began = time.monotonic()
    assert status(start("unbroken")) == 0
    span, stopped = time.monotonic() - began, 0
    for attempt, share in enumerate(np.random.default_rng(stop).random(30)):
        process = start(f"run{attempt}")
        time.sleep(share * span)
        os.kill(process.pid, stop)
        stopped += status(process) != 0
        assert status(start(f"run{attempt}")) == 0
        assert contents(f"run{attempt}") == contents("unbroken")
    assert stopped > 10


@pytest.mark.parametrize(
    "line",
    [
        "-o mask.npy --mask mask.npy",
        "-o out.npy --std link.npy --mask mask.npy",
        "-o out.npy --std in.npy",
    ],
)
def test_no_output_is_an_input(folder, line):
    np.save("in.npy", NOISY), np.save("mask.npy", BYTES < 0)
    Path("link.npy").symlink_to("mask.npy")
    before = contents(folder)
    assert "is an input" in run(f"in.npy {line} --overwrite", 1) and contents(folder) == before


def test_a_virtual_data_set_needs_its_sources_and_spares_them():
    layout = h5py.VirtualLayout((2, 32, 40), "f4")
    for number in range(2):
        with h5py.File(f"part{number}.h5", "w") as file:
            layout[number] = h5py.VirtualSource(file.create_dataset("frame", data=NOISY))
    with h5py.File("in.h5", "w") as file:
        file.create_virtual_dataset("film", layout)
    assert "holds values of" in run("in.h5 -o part0.h5 --overwrite", 1)
    run("in.h5 -o out.h5 --sigma 10")
    h5py.File("part1.h5", "w").close()
    assert "part1.h5" in run("in.h5 -o other.h5", 1)
    assert np.std(read_image("out.h5").pixels - scene(32, 40)) < 6


def test_hdf5_is_made_anew_with_its_links_and_references(folder):
    with h5py.File("in.h5", "w") as file:
        raw = file.create_dataset("entry/raw", data=NOISY, chunks=(16, 40), scaleoffset=0)
        file["entry/same"], file["soft"] = raw, h5py.SoftLink("/entry/raw")
        file["far"], file["near"] = (
            h5py.ExternalLink(folder / "a.h5", "/"),
            h5py.ExternalLink("a.h5", "/"),
        )
        file["Thumbnail/Data"] = BYTES
        file.create_dataset("notes", data=["é", "b"], dtype=h5py.string_dtype(), fillvalue="none")
        file.attrs["main"], file["pointers"] = raw.ref, np.array([raw.ref], h5py.ref_dtype)
        (full := h5py.h5t.C_S1.copy()).set_size(4)  # with no room for its terminator, as in netCDF
        units = h5py.h5a.create(raw.id, b"units", full, h5py.h5s.create(h5py.h5s.SCALAR))
        units.write(np.array(b"degC"), full)
        file.attrs["part"] = raw.regionref[2:4]
        raw.attrs.update({"empty": h5py.Empty("f4"), "fixed": np.bytes_("abc"), "words": ["é"]})
        old = raw.id.read_direct_chunk((0, 0))[1]
    values = read_image("in.h5").pixels
    assert "not kept: HDF5 Thumbnail, HDF5 Thumbnail/Data, HDF5 far" in run(
        "in.h5 -o out.h5 --sigma 10"
    )
    with h5py.File("out.h5") as file:
        raw = file["entry/raw"]
        np.testing.assert_array_equal(raw, hdphmt.denoise(values, 10, **QUICK))
        assert (
            raw
            == file["entry/same"]
            == file["soft"]
            == file[file.attrs["main"]]
            == file[file["pointers"][0]]
        )
        assert (raw.attrs["fixed"], list(raw.attrs["words"]), file["notes"].asstr()[0]) == (
            b"abc",
            ["é"],
            "é",
        )
        assert raw[file.attrs["part"]].shape == (2, 40)
        assert raw.attrs["units"] == b"degC"
        assert not h5py.h5g.get_objinfo(file["notes"].id).mtime  # equal runs give equal bytes
        assert file.get("near", getlink=True).filename == "a.h5"
    assert not any(
        part in Path("out.h5").read_bytes() for part in (old, BYTES.tobytes(), bytes(folder))
    )


def test_lossy_codecs_are_not_applied_again():
    from numcodecs import Quantize

    zarr.create_array("in.zarr", data=NOISY, filters=[Quantize(0, "f4")], zarr_format=2)
    fits.CompImageHDU(NOISY, quantize_level=-10).writeto("in.fits", checksum=True)
    fits.CompImageHDU(BYTES, compression_type="HCOMPRESS_1", hcomp_scale=8).writeto("bytes.fits")
    for name in "in.zarr", "in.fits", "bytes.fits":
        run(f"{name} -o out-{name} --sigma 10"), run(f"{name} -o out.npy --sigma 10 --overwrite")
        np.testing.assert_array_equal(read_image(f"out-{name}").pixels, np.load("out.npy"))


def test_a_link_in_a_store_is_refused_and_a_preview_left_out():
    zarr.create_group("in.zarr").create_array("picture", data=NOISY)
    Image.fromarray(BYTES).save("in.zarr/thumbnail.png")
    assert (
        "thumbnail.png" in run("in.zarr -o out.zarr")
        and not Path("out.zarr/thumbnail.png").exists()
    )
    Path("in.zarr/more").symlink_to("..")
    assert "more is a link" in run("in.zarr -o other.zarr", 1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_xmp_is_kept_without_its_thumbnail(suffix):
    Image.fromarray(BYTES).save(stream := io.BytesIO(), "JPEG")
    thumbnail = base64.b64encode(stream.getvalue())
    xmp = b"<x:xmpmeta>CC BY 4.0<xmp:Thumbnails>%s</xmp:Thumbnails></x:xmpmeta>" % thumbnail
    exif = Image.Exif()
    exif[0x8769] = {0x927C: b"Nikon" + stream.getvalue()}
    Image.fromarray(BYTES).save("in.jpg", xmp=xmp, exif=exif)
    said = run(f"in.jpg -o first.{suffix} --sigma 10")
    assert "maker note" in said and "XMP" not in said
    assert "not kept" not in run(f"first.{suffix} -o out.{suffix} --sigma 10")
    written = Path(f"out.{suffix}").read_bytes()
    assert b"CC BY 4.0" in written and thumbnail not in written and stream.getvalue() not in written


def test_many_data_sets_need_few_open_files(monkeypatch):
    with h5py.File("in.h5", "w") as file:
        for number in range(12):
            file[f"well{number}"] = NOISY[:16, :16]
    counts, apply = [], LocalWiener.apply
    monkeypatch.setattr(
        LocalWiener, "apply", lambda *a: counts.append(len(os.listdir("/dev/fd"))) or apply(*a)
    )
    before = len(os.listdir("/dev/fd"))
    run("in.h5 --dataset * -o out.h5 --std std.h5 --sigma 10")
    assert len(counts) == 12 and max(counts) < before + 4


def test_wildcards_are_expanded_where_the_shell_does_not():
    np.save("a1.npy", NOISY), np.save("a2.npy", NOISY)
    assert "--stack" in run("a?.npy -o out --sigma 10")
    assert sorted(os.listdir("out")) == ["a1.npy", "a2.npy"]


def test_numbered_files_are_one_stack_and_get_one_type(monkeypatch):
    Path("film").mkdir()
    film = np.random.default_rng(0).poisson(scene(32, 40) / 300, (11, 32, 40)).astype("u2")
    film[0] *= 0
    for at, frame in enumerate(film):
        tifffile.imwrite(f"film/t{at}.tif", frame, description=f"frame {at}", metadata=None)
    assert "--stack" not in run("film -o clean --std std --stack t")
    expected = hdphmt.Denoiser(**QUICK).restore(film, axes="TYX")
    for name, values in ("clean", expected.mean), ("std", expected.std):
        found = np.stack([tifffile.imread(f"{name}/t{at}.tif") for at in range(11)])
        np.testing.assert_array_equal(found, values, strict=True)
    assert tifffile.tiffcomment("clean/t10.tif") == "frame 10"
    assert "cannot replace" in run("film -o film --stack T --overwrite", 1)
    tifffile.imwrite("film/t11.tif", film[0, :30])
    assert "t11.tif is YX (30, 40)" in run("film -o other --stack T", 1)


@pytest.mark.parametrize("suffix", ["npy", "tif", "h5", "zarr", "fits"])
@pytest.mark.parametrize("axes", ["X", "QX"])
def test_signals_come_back_in_their_shape(suffix, axes):
    noisy = NOISY[0] if axes == "X" else NOISY[:3]
    np.save("in.npy", noisy)
    run(f"in.npy -o first.{suffix} --axes {axes} --sigma 0")
    run(f"first.{suffix} -o out.{suffix} --axes {axes} --sigma 10")
    run(f"out.{suffix} -o out2.npy --axes {axes} --sigma 0")
    rows = hdphmt.denoise(noisy.reshape(-1, 1, 40), 10, axes="QYX", **QUICK)
    np.testing.assert_array_equal(np.load("out2.npy"), rows.reshape(noisy.shape), strict=True)
    np.testing.assert_array_equal(
        hdphmt.denoise(noisy, 10, axes=axes, **QUICK), np.load("out2.npy")
    )


@pytest.mark.parametrize("suffix", ["npy", "tif", "ome.tif", "h5", "zarr", "nii", "mrc"])
def test_complex_values_keep_their_phase(suffix):
    clean = scene(32, 40) * np.exp(1j * np.arange(40) / 60)
    noisy = (clean + with_noise(np.zeros((32, 40, 2))) @ [1, 1j]).astype(np.complex64)
    np.save("in.npy", noisy)
    run(f"in.npy -o first.{suffix} --sigma 0")
    run(f"first.{suffix} -o out.{suffix} --std std.{suffix} --sigma 10")
    run(f"out.{suffix} -o out2.npy --sigma 0")
    found = np.load("out2.npy").squeeze()
    found = found.T if suffix == "nii" else found
    assert found.dtype == np.complex64 and np.std(found - clean) < 0.6 * np.std(noisy - clean)
    np.testing.assert_allclose(found, hdphmt.denoise(noisy, 10, **QUICK), 1e-4)
