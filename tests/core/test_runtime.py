"""What surrounds the work: the BLAS's threads, the kernel cache, output files and progress."""

import ctypes
import importlib
import logging
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from click.testing import CliRunner
from threadpoolctl import threadpool_info, threadpool_limits

import hdphmt
from hdphmt.cli import main
from hdphmt_core import InputError, parallel_map, progress
from hdphmt_core.runtime import blas, execution
from hdphmt_core.runtime.files import atomic_write, not_replacing


def overlap(look):
    """Hold the runtime on two threads, of which the first in is the first out."""
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        holds = [(thread, blas.serial_blas()) for thread in (first, second)]
        for thread, hold in holds:
            thread.submit(hold.__enter__).result()
        inside = []
        for thread, hold in holds:
            inside.append(thread.submit(look).result())
            thread.submit(hold.__exit__, None, None, None).result()
        return inside, [thread.submit(look).result() for thread, _ in holds]


def test_overlapping_calls_give_the_blas_its_threads_back():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with hdphmt.runtime():  # loads every BLAS
        pass
    limit = threadpool_limits(2, "blas")
    blas.OpenBLASController.clear_controlling_thread()
    try:
        assert overlap(threads) == ([{1}, {1}], [{2}, {2}])
    finally:
        limit.restore_original_limits()
        blas.OpenBLASController.clear_controlling_thread()


def test_a_blas_with_a_limit_for_each_thread_is_held_on_each(monkeypatch):
    class Library(threading.local):
        num_threads = 4

        def set_num_threads(self, count):
            self.num_threads = count

    library = Library()
    monkeypatch.setattr(blas, "_libraries", lambda per_thread: [library] * per_thread)
    assert overlap(lambda: library.num_threads) == ([1, 1], [4, 4])
    with hdphmt.runtime(n_jobs=2):
        assert set(parallel_map(lambda _: library.num_threads, range(4))) == {1}


HELPER = "from hdphmt_core import jit\n@jit\ndef helper():\n    return {}\n"
KERNEL = """
import kit_sizes
from hdphmt_core import jit
from kit_helper import helper
from kit_sizes import TENS
@jit
def kernel():
    return helper() + TENS + kit_sizes.HUNDREDS
"""


@pytest.fixture
def run_kernel(tmp_path, monkeypatch):
    """Write a kernel's modules, import them anew, and give its result and whether it was cached."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "kit_kernel.py").write_text(KERNEL)

    def run(units=1, tens=10, hundreds=100, unused=0):
        (tmp_path / "kit_helper.py").write_text(HELPER.format(units))
        (tmp_path / "kit_sizes.py").write_text(f"TENS, HUNDREDS, X = {tens, hundreds, unused}")
        for name in ("kit_kernel", "kit_helper", "kit_sizes"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        kernel = importlib.import_module("kit_kernel").kernel
        return kernel(), bool(kernel.stats.cache_hits)

    return run


def test_a_kernel_is_compiled_again_only_when_something_that_it_uses_changes(run_kernel):
    assert run_kernel() == (111, False)
    assert run_kernel(unused=5) == (111, True)
    assert run_kernel(units=2) == (112, False)
    assert run_kernel(units=2, tens=20) == (122, False)
    assert run_kernel(units=2, tens=20, hundreds=200) == (222, False)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("damage", ["emptied", "overwritten"])
def test_a_damaged_cache_is_rebuilt(run_kernel, tmp_path, pattern, damage):
    run_kernel()
    for file in tmp_path.rglob(pattern):
        whole = file.read_bytes()
        middle = len(whole) // 2
        file.write_bytes(
            b"" if damage == "emptied" else whole[:middle] + b"?" * 9 + whole[middle + 9 :]
        )
    assert run_kernel() == (111, False)
    assert run_kernel() == (111, True)


def test_a_full_cache_is_reported_and_serves_no_old_code(run_kernel, tmp_path, monkeypatch, caplog):
    def full(*_):
        raise OSError(28, "No space left on device")

    run_kernel()
    for index in tmp_path.rglob("*.nbi"):  # so that the old code's file name is taken again
        index.unlink()
    with monkeypatch.context() as patch:
        patch.setattr("numba.core.caching.IndexDataCacheFile._save_data", full)
        assert run_kernel(tens=20) == (121, False)
    assert "No space left" in caplog.text
    assert run_kernel(tens=20) == (121, False)


def make(path, kind, text):
    if kind == "folder":
        path.mkdir()
    (path / text if kind == "folder" else path).write_text(text)


def content(path):
    return " ".join(item.name for item in path.iterdir()) if path.is_dir() else path.read_text()


@pytest.mark.parametrize("kind", ["file", "folder"])
def test_what_appears_meanwhile_is_not_replaced(tmp_path, kind):
    target = tmp_path / "out"
    with (
        pytest.raises(InputError, match="--overwrite"),
        not_replacing(target),
        atomic_write(target) as written,
    ):
        make(written, kind, "ours")
        make(target, kind, "theirs")
    assert content(target) == "theirs" and content(tmp_path) == "out"


@pytest.mark.parametrize("kind", ["file", "folder"])
def test_a_replacement_keeps_the_permissions(tmp_path, kind):
    make(target := tmp_path / "out", kind, "old")
    target.chmod(0o750)
    with atomic_write(target) as written:
        make(written, kind, "new")
    assert content(target) == "new" and content(tmp_path) == "out"
    assert target.stat().st_mode & 0o777 == 0o750


def test_a_command_does_not_replace_what_another_wrote_meanwhile(tmp_path, monkeypatch):
    np.save(tmp_path / "clean.npy", np.eye(8))
    model = tmp_path / "model.npz"
    monkeypatch.setattr(hdphmt.Denoiser, "fit", lambda *_: model.write_text("theirs"))
    result = CliRunner().invoke(main, ["train", "denoiser", str(tmp_path), "-o", str(model)])
    assert result.exit_code == 1 and "meanwhile" in result.output
    assert model.read_text() == "theirs"


HANG_UP = """
import os, signal, click
from hdphmt.cli import main
from hdphmt_core.runtime.files import atomic_write

@main.command()
def write():
    with atomic_write("out") as written:
        written.touch()
        os.kill(os.getpid(), signal.SIGHUP)

signal.signal(signal.SIGHUP, signal.SIG_DFL)
main(["write"])
"""


def test_a_closed_terminal_leaves_no_partial_file(tmp_path):
    status = subprocess.run([sys.executable, "-c", HANG_UP], cwd=tmp_path).returncode
    assert status == 128 + signal.SIGHUP and not any(tmp_path.iterdir())


def test_a_log_gets_a_line_now_and_then_and_no_bar(monkeypatch, capsys):
    clock = iter(range(0, 1000, 10))
    monkeypatch.setattr(execution, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with hdphmt.runtime(progress=True):
        assert list(progress(range(7), "Work")) == list(range(7))
    assert (
        capsys.readouterr().err
        == "Work: 3 of 7, about 00:40 left\nWork: 6 of 7, about 00:10 left\n"
    )


def test_a_function_hears_of_progress_and_may_stop_the_work():
    heard = []

    def report(*state):
        heard.append(state)
        if state[1] == 2:
            raise KeyboardInterrupt

    with hdphmt.runtime(progress=report), pytest.raises(KeyboardInterrupt):
        list(progress(range(7), "Work"))
    assert heard == [("Work", done, 7) for done in range(3)]


def test_ctrl_c_inside_a_kernel_is_no_error_to_carry_on_after():
    press_ctrl_c = ctypes.CFUNCTYPE(None)(("PyErr_SetInterrupt", ctypes.pythonapi))

    @numba.njit
    def kernel(is_pressed):
        if is_pressed:
            press_ctrl_c()
        return np.ones(2), np.ones(3), 1.0

    kernel(False)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    try:
        with pytest.raises(KeyboardInterrupt), hdphmt.runtime():
            kernel(True)
    finally:
        signal.signal(signal.SIGINT, before)
    with pytest.raises(SystemError), hdphmt.runtime():
        raise SystemError from ValueError()


def test_quiet_silences_progress_and_notes(tmp_path, monkeypatch):
    np.save(tmp_path / "clean.npy", np.eye(8))
    monkeypatch.setattr(execution, "LOG_SECONDS", 0)
    monkeypatch.setattr(hdphmt.Denoiser, "fit", lambda _, planes: list(planes))
    monkeypatch.setattr(hdphmt.Denoiser, "save", lambda *_: logging.getLogger("hdphmt").error("!"))
    words = ["train", "denoiser", str(tmp_path), "-o", str(tmp_path / "model.npz")]
    assert CliRunner().invoke(main, [*words, "--quiet"]).output == "!\n"
    said = CliRunner().invoke(main, words).output
    assert "Reading: 1 of 1" in said and "Wrote" in said


def test_items_that_run_a_few_at_a_time_share_the_threads_out():
    def shares(**limit):
        return set(parallel_map(lambda _: execution.thread_count(), range(5), **limit))

    with hdphmt.runtime(n_jobs=6):
        assert [shares(), shares(at_once=2), shares(at_once=1)] == [{1}, {3}, {6}]
