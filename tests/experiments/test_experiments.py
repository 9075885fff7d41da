"""The experiment runner: its results, its refusals, and that nothing is lost on the way."""

import csv
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import ClassVar

import attrs
import numpy as np
import pytest
import pywt
from click.testing import CliRunner
from PIL import Image
from scipy import ndimage

import hdphmt
from hdphmt._metrics import add_noise, psnr
from hdphmt.cli import main
from hdphmt.experiments.plan import plan
from hdphmt.experiments.runner import _in_processes
from hdphmt_core import ConfigError, Dataset, Estimate, Observed, Problem, Stage, Task, run_chains
from hdphmt_core.runtime.model_file import fingerprint
from hdphmt_plugins.emissions.multinomial import Multinomial
from hdphmt_plugins.features.descriptors import DenseSift
from hdphmt_plugins.samplers.blocked import BlockedGibbs
from hdphmt_plugins.topologies.quadtree import Quadtree

SHIPPED = sorted((Path(__file__).parents[2] / "experiments").glob("*.toml"))
DENOISE = """
task = "denoise"
preset = "haar"
data = { crop = 32, sigma = 20 }
features.levels = 2
sampler = { sweeps = 2, max_states = 4 }
"""
CATEGORIZE = """
task = "categorize"
data = { folder = "scenes", train_per_category = 3 }
features = { name = "dense-sift", words = 12, grid = 16 }
topology = { name = "quadtree" }
emission = { name = "multinomial" }
sampler = { name = "blocked", max_states = 6, sweeps = 3 }
head = { name = "likelihood", sweeps = 2 }
"""
STUCK_FILE = """
import fcntl, pathlib, time
from hdphmt_core import Task

class Stuck(Task):
    name, metrics = "stuck", ("never",)

    def measure(self, rng):
        with open("lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            pathlib.Path("started").touch()
            time.sleep(60)
            pathlib.Path("survived").touch()
"""
AWKWARD = ["=1+1", "<img src=x> $é$"]


def blur_stage():
    """Made in a function, as in a notebook, so that no worker can import it."""

    @attrs.frozen(kw_only=True)
    class Blur(Stage):
        name: ClassVar[str] = "blur"
        width: float = 1.0
        dies_once: str = ""

        def apply(self, model, picture, previous, rng):
            if self.dies_once and not Path(self.dies_once).exists():
                Path(self.dies_once).touch()
                os._exit(1)
            if self.width > 50:
                raise RuntimeError("too wide")
            mean = ndimage.gaussian_filter(picture.pixels, (0, self.width, self.width))
            return Estimate(mean, np.ones_like(mean))

    return Blur


@pytest.fixture(autouse=True)
def blur(monkeypatch):
    from hdphmt_core.runtime.registry import registry

    monkeypatch.setattr(registry(), "entries", dict(registry().entries))
    hdphmt.register(blur_stage())


@pytest.fixture
def config(tmp_path):
    rng = np.random.default_rng(0)
    for name, widths in zip(AWKWARD, [(1, 6), (6, 1)], strict=True):
        (tmp_path / "scenes" / name).mkdir(parents=True)
        for number in range(5):
            texture = ndimage.gaussian_filter(rng.standard_normal((64, 64)), widths)
            picture = Image.fromarray((128 + 300 * texture).clip(0, 255).astype(np.uint8))
            picture.save(tmp_path / "scenes" / name / f"{number}.png")

    def write(text):
        (tmp_path / "experiment.toml").write_text(text, encoding="utf-8")
        return tmp_path / "experiment.toml"

    return write


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """A real scheduler and two workers on loopback, each restarted by its nanny if it dies."""
    distributed = pytest.importorskip("distributed")
    file = tmp_path_factory.mktemp("dask") / "scheduler.json"
    dask = [sys.executable, "-m", "dask"]
    local = ["--scheduler-file", str(file), "--host", "127.0.0.1", "--no-dashboard"]
    local += ["--dashboard-address", "127.0.0.1:0"]
    commands = [[*dask, "scheduler", *local, "--port", "0"]]
    commands += [[*dask, "worker", *local, "--nthreads", "1"]] * 2
    processes = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]
    try:
        with distributed.Client(
            scheduler_file=str(file), set_as_default=False, timeout=90
        ) as client:
            client.wait_for_workers(2, timeout=90)
            yield client
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()


def kill_run_once(is_ready, *arguments, **options):
    """A fork needs no imports, which would take longer than the run."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    process = context.Process(target=hdphmt.run, args=arguments, kwargs=options)
    process.start()
    while process.is_alive() and not is_ready():
        time.sleep(0.005)
    process.kill()
    process.join()


def untimed(rows):
    return [{key: value for key, value in row.items() if key != "seconds"} for row in rows]


def test_a_task_from_a_plugin_measures_itself_and_follows_its_file(config, tmp_path):
    @hdphmt.register
    @attrs.frozen(kw_only=True)
    class Weigh(Task):
        name: ClassVar[str] = "weigh"
        metrics: ClassVar[tuple[str, ...]] = ("size",)
        file: Path
        times: int = 1

        def measure(self, rng):
            return {"size" if self.times else "other": self.times * self.file.stat().st_size}

    path = config("""
        task = "weigh"
        file = "load.txt"
        grid.times = [1, 3]
        curves = [{ x = "times", y = "size" }]
    """)
    for content in "ab", "abcde":
        (tmp_path / "load.txt").write_text(content)
        rows = hdphmt.run(path, tmp_path / "out")
        assert [row["size"] for row in rows] == [len(content), 3 * len(content)]
    with pytest.raises(hdphmt.Error, match="1 of 2 cells failed"):
        hdphmt.run(path, tmp_path / "out", settings={"grid.times": [0, 1]})
    with pytest.raises(ConfigError, match=r"elsewhere.load.txt does not exist"):
        hdphmt.run(path, tmp_path / "out", data=tmp_path / "elsewhere")


def test_results_are_the_denoisers_own_beside_the_published(config, tmp_path):
    extra = """
figures = ["pictures"]
curves = [{ x = "data.sigma", y = "psnr" }]
published = [{ where = { "data.sigma" = 10 }, psnr = { ascent = 30, camera = 41 } }]
[grid]
data.sigma = [10, 30]
"""
    result = CliRunner().invoke(
        main, ["run", str(config(DENOISE + extra)), "-o", str(tmp_path / "out")]
    )
    assert "| 35.50 " in result.stdout
    rows = json.loads((tmp_path / "out/metrics.json").read_text())
    (found,) = [row for row in rows if (row["data.sigma"], row["item"]) == (30, "camera")]
    clean = pywt.data.camera()[240:272, 240:272].astype(float)
    settings = {"features.levels": 2, "sampler.sweeps": 2, "sampler.max_states": 4}
    direct = hdphmt.denoise(add_noise(clean, 30, "camera"), 30, preset="haar", settings=settings)
    assert found["psnr"] == pytest.approx(psnr(clean, direct))
    assert (tmp_path / "out/report.html").read_text(encoding="utf-8").count("<img") == 5
    assert len(list((tmp_path / "out/figures").iterdir())) == 10
    resolved = json.loads((tmp_path / "out/config.json").read_text())
    assert resolved[1]["config"]["sampler"]["clean_rounds"] == 5
    assert "numba" in json.loads((tmp_path / "out/versions.json").read_text())
    one = {"figures": ["marginal-fits"], "data.max_images": 1}
    hdphmt.run(config(DENOISE), tmp_path / "fits", settings=one)
    assert len(list(tmp_path.glob("fits/figures/ascent-marginal-fits-*"))) == 2


def test_categories_stay_text_and_features_are_reused(config, tmp_path, monkeypatch):
    path = config(CATEGORIZE + '[grid]\n"topology.name" = ["quadtree"]')
    rows = hdphmt.run(path, tmp_path / "out")
    assert [row["accuracy"] for row in rows] == [100, 100, 100]
    with (tmp_path / "out/metrics.csv").open(encoding="utf-8") as file:
        assert {row["item"] for row in csv.DictReader(file)} == {"", "'=1+1", AWKWARD[1]}
    report = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "&lt;img src=x&gt; $é$" in report
    assert "<img src=x>" not in report

    monkeypatch.setattr(DenseSift, "fit", None)
    monkeypatch.setattr(DenseSift, "forward", None)
    monkeypatch.setattr("hdphmt_plugins.categorize.task.Categorize.check", lambda _: None)
    more = hdphmt.run(path, tmp_path / "out", settings={"grid.topology.name": ["quadtree", "bag"]})
    assert more[:3] == rows  # to the very seconds, so the first cell was not run again
    assert more[3]["topology.name"] == "bag"


def test_scene_figures_are_drawn_for_each_category(config, tmp_path):
    settings = {
        "features": {"name": "wavelet", "levels": 2},
        "emission": "zero-mean-gaussian",
        "figures": ["state-maps", "sampled-scenes"],
    }
    hdphmt.run(config(CATEGORIZE), tmp_path / "out", settings=settings)
    report = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert [report.count(f"<figcaption>=1+1: {name}") for name in settings["figures"]] == [1, 1]
    assert report.count("<figure>") == 5


def test_a_table_is_segmented_and_links_help(config, tmp_path):
    states = np.arange(240) // 20 % 2
    values = 8 * states + np.random.default_rng(0).standard_normal(240)
    lines = [
        f"{row // 40},{value},{state}"
        for row, (value, state) in enumerate(zip(values, states, strict=True))
    ]
    (tmp_path / "runs.csv").write_text("\n".join(["run,x,known", *lines]))
    text = """
task = "segment"
preset = "default"
data = { table = "runs.csv", sequence = "run", truth = "known", held_out = 0.3 }
sampler.sweeps = 40
figures = ["states"]
grid."data.links" = [true, false]
"""
    chain, bag = hdphmt.run(config(text), tmp_path / "out")
    assert (chain["n_states"], chain["adjusted_rand_index"]) == (2, 1)
    assert chain["held_out_log_likelihood"] > bag["held_out_log_likelihood"] + 0.3


def test_a_table_takes_the_estimators_options(config, tmp_path):
    rng, states = np.random.default_rng(0), np.arange(120) // 20 % 2
    marks = np.where(np.arange(120) % 20 == 10, 1 - states, -1)
    columns = rng.poisson(2 + 20 * states), marks, np.arange(120) % 2, states
    lines = (",".join(map(str, row)) for row in zip(*columns, strict=True))
    (tmp_path / "t.csv").write_text("\n".join(["count,mark,side,true", *lines]))
    data = {
        "families": {"count": "poisson"},
        "known": "mark",
        "directions": "side",
        "truth": "true",
    }
    path = config('task = "segment"\npreset = "default"\ndata.table = "t.csv"\nsampler.sweeps = 10')
    (row,) = hdphmt.run(path, tmp_path / "out", settings={"data": data, "n_states": 2})
    model = hdphmt.load(next(tmp_path.glob("out/models/*.npz")))
    assert (row["adjusted_rand_index"], model.families_) == (1, ("poisson",))
    assert len(model.draw_.transitions.child) == 2
    assert model.draw_.parameters["rate"][0] > 15  # the marks number the busy state 0
    with pytest.raises(ConfigError, match="poisson"):
        hdphmt.run(path, tmp_path / "out", settings={"data.families": {"count": "poison"}})


def test_changed_data_outdates_a_cell(config, tmp_path):
    path = config(CATEGORIZE)
    before = plan(path, None, False, {}).cells[0].key
    Image.new("L", (64, 64)).save(tmp_path / "scenes" / AWKWARD[0] / "0.png")
    assert plan(path, None, False, {}).cells[0].key != before


def test_a_failing_cell_is_reported_and_the_others_finish(config, tmp_path):
    path = config(DENOISE + 'stages = ["blur"]\n[grid]\n"stages.0.width" = [1, 99, 2]')
    with pytest.raises(hdphmt.Error, match="1 of 3 cells failed"):
        hdphmt.run(path, tmp_path / "out")
    rows = json.loads((tmp_path / "out/metrics.json").read_text())
    assert {row["stages.0.width"] for row in rows} == {1, 2}
    assert "too wide" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_cell_that_crashes_its_worker_is_the_only_one_blamed():
    def job(cell):
        return os._exit(1) if cell == "crashes" else None

    cells = ["first", "crashes", "last"]
    failures = dict(_in_processes(job, cells, 1))
    assert [bool(failures[cell]) for cell in cells] == [False, True, False]


def test_a_file_that_an_extra_tree_names_outdates_a_cell(config, tmp_path):
    @hdphmt.register
    @attrs.frozen(kw_only=True, eq=False)
    class FromFile(DenseSift):
        name = "from-file"
        file: Path

    features = {"name": "from-file", "file": "bank.txt", "words": 12}
    settings, keys = {"extra_trees": [{"features": features}]}, set()
    for content in "ab", "abc":
        (tmp_path / "bank.txt").write_text(content)
        keys.add(plan(config(CATEGORIZE), None, False, settings).cells[0].key)
    assert len(keys) == 2


def test_killed_and_run_again_it_ends_the_same(config, tmp_path):
    path = config(DENOISE + "stages.0.shifts = 4\n[grid]\nseed = [0, 1, 2, 3, 4, 5]")
    kill_run_once(lambda: list(tmp_path.glob("out/cells/[!.]*")), path, tmp_path / "out")
    assert 0 < len(list(tmp_path.glob("out/cells/[!.]*"))) < 6
    assert untimed(hdphmt.run(path, tmp_path / "out")) == untimed(
        hdphmt.run(path, tmp_path / "alone")
    )


def test_serial_local_and_cluster_agree_though_a_worker_dies(config, tmp_path, scheduler):
    path = config(DENOISE + 'stages = ["posterior-mean", "blur"]\n[grid]\nseed = [0, 1, 2]')
    serial = untimed(hdphmt.run(path, tmp_path / "serial"))
    for name, where in {
        "local": {"workers": 2},
        "dask": {"scheduler": scheduler.scheduler.address},
    }.items():
        dying = {"stages.1.dies_once": str(tmp_path / f"{name}-died")}
        assert untimed(hdphmt.run(path, tmp_path / name, settings=dying, **where)) == serial
        assert (tmp_path / f"{name}-died").exists()


@pytest.mark.slow
def test_a_papers_run_on_a_cluster_is_killed_and_resumed(tmp_path, scheduler, data_folder):
    (path,) = (one for one in SHIPPED if one.stem == "scenes-iccv-sift")
    small = {"data.train_per_category": 5, "data.test_per_category": 5, "features.grid": 32}
    small |= {"sampler.max_states": 32, "sampler.updates_per_sweep": 5, "head.sweeps": 600}
    address, out = scheduler.scheduler.address, tmp_path / "out"
    command = [sys.executable, "-m", "hdphmt", "run", path, "-o", out, "--data", data_folder]
    command += ["--scheduler", address, *(f"--set={key}={value}" for key, value in small.items())]
    with subprocess.Popen(command) as process:
        while process.poll() is None and len(list(out.glob("cache/checkpoints-*/chain-*"))) < 4:
            time.sleep(0.02)
        process.kill()
    scheduler.restart()
    assert not list(out.glob("cells/[!.]*"))
    resumed = hdphmt.run(path, out, data=data_folder, settings=small, scheduler=address)
    alone = hdphmt.run(path, tmp_path / "alone", data=data_folder, settings=small)
    assert untimed(resumed) == untimed(alone)


@pytest.mark.parametrize("text", [DENOISE, CATEGORIZE], ids=["pictures", "categories"])
def test_one_cell_spreads_its_own_work(config, tmp_path, scheduler, text):
    from distributed import get_task_stream

    scheduler.wait_for_workers(2, timeout=90)
    with get_task_stream(scheduler) as stream:
        spread = hdphmt.run(config(text), tmp_path / "dask", scheduler=scheduler.scheduler.address)
    assert sum(task["key"].startswith("call") for task in stream.data) == 2
    assert untimed(spread) == untimed(hdphmt.run(config(text), tmp_path / "serial"))


def test_training_on_a_cluster_returns_only_sums_and_the_same_fit(scheduler):
    from distributed import get_task_stream

    forest, rng = Quadtree().build(((16, 16), (32, 32), (64, 64))), np.random.default_rng(0)
    data = Dataset(Observed(forest, rng.integers(9, size=(len(forest), 1))) for _ in range(20))
    problem = Problem(data, Multinomial().bind(np.array([[8]])))

    def train():
        sampler = BlockedGibbs(max_states=5, sweeps=3, n_chains=2)
        return fingerprint(run_chains(sampler, problem, np.random.default_rng(0)))

    with (
        get_task_stream(scheduler) as stream,
        hdphmt.runtime(scheduler=scheduler.scheduler.address),
    ):
        spread = train()
    assert spread == train()
    assert sum(task["key"].startswith("call") for task in stream.data) == 2 * 3 * 3


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("sead = 1", "unknown key 'sead'. Did you mean 'seed'"),
        ('seed = "1"', "seed: expected a whole number"),
        ('[grid]\n"sampler.sweps" = [1]', "sampler: unknown key 'sweps'. Did you mean 'sweeps'"),
        ("[grid]\nseed = [3, 3]", "grid.seed: a value is repeated"),
        ("[grid]\nseed = 3", "grid.seed: expected a list"),
        ('[grid]\n"topology.name" = ["bag", "quadtre"]', "Did you mean 'quadtree'"),
        ('[grid]\n"data.train_per_category" = [2, 5]', "leaves none of the 5 pictures"),
        ('[grid]\n"data.foldr" = ["x"]', "data: unknown key 'foldr'. Did you mean 'folder'"),
        ('[grid]\n"data.folder" = ["absent"]', "absent"),
        ('[grid]\n"features.name" = ["scene-steerable"]', "do not suit the emission"),
        ('figures = ["sampled-scenes"]', "capability InvertibleTransform"),
        ('curves = [{ x = "seed", y = "acuracy" }]', "Did you mean 'accuracy'"),
        (f"[grid]\nseed = {list(range(200))}\nmax_nodes = {list(range(200))}", "over the limit"),
    ],
    ids=range(13),
)
def test_a_bad_config_is_refused_before_any_work(config, tmp_path, extra, message):
    with pytest.raises(ConfigError, match=message):
        hdphmt.run(config(CATEGORIZE + extra), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["metrics.csv", "cells/hela.tif", "versions.json"])
def test_a_folder_of_other_files_is_left_alone(config, tmp_path, name):
    (file := tmp_path / "study" / name).parent.mkdir(parents=True)
    file.write_text('{"python": "mine"}')
    with pytest.raises(hdphmt.Error, match="holds other files"):
        hdphmt.run(config(DENOISE), tmp_path / "study")
    assert [path for path in (tmp_path / "study").rglob("*") if path.is_file()] == [file]


def test_results_hold_no_absolute_path_and_move_with_their_data(config, tmp_path):
    folders = [str(tmp_path / "scenes" / name) for name in AWKWARD]
    grid = {"data.folder": folders, "stages.0.width": [1, 99]}
    path = config(DENOISE + 'stages = ["blur"]')
    with pytest.raises(hdphmt.Error, match="2 of 4 cells failed"):
        hdphmt.run(path, tmp_path / "out", settings={"grid": grid, "data.max_images": 1})
    written = b"".join(file.read_bytes() for file in (tmp_path / "out").rglob("*.*"))
    assert b"too wide" in written
    for folder in tmp_path, Path(hdphmt.__file__).parent, Path(__file__).parent:
        assert bytes(folder) not in written
    before = plan(config(CATEGORIZE), None, False, {}).cells[0].key
    (tmp_path / "moved").mkdir()
    (tmp_path / "scenes").rename(tmp_path / "moved/scenes")
    assert plan(config(CATEGORIZE), tmp_path / "moved", False, {}).cells[0].key == before


def test_a_cell_keeps_its_model_and_trace_and_scores_subsets(config, tmp_path):
    shutil.copytree(tmp_path / "scenes" / AWKWARD[0], tmp_path / "scenes" / "twin")
    subsets = [{"name": "unlike", "categories": AWKWARD}]
    settings = {"data.subsets": subsets, "sampler.max_states": 2}
    whole, *_ = hdphmt.run(config(CATEGORIZE), tmp_path / "out", settings=settings)
    assert whole["unlike accuracy"] == 100 > whole["accuracy"]
    (model,), (trace,) = (list(tmp_path.glob(f"out/models/*.{end}")) for end in ("npz", "csv"))
    assert hdphmt.load(model).predict([tmp_path / "scenes" / AWKWARD[1] / "0.png"]) == AWKWARD[1:]
    assert len(list(csv.DictReader(trace.read_text("utf-8").splitlines()))) == 3 * 2
    report = (tmp_path / "out/report.html").read_text("utf-8")
    assert "the truncation binds" in report
    assert "Most confused: =1+1 and twin" in report


def test_differences_are_paired_by_seed_and_names_stay_text_in_markdown(config, tmp_path):
    @hdphmt.register
    @attrs.frozen(kw_only=True)
    class Shaky(Task):
        name, metrics = "shaky", ("score",)
        gain: float = 0

        def measure(self, rng):
            return {"score": 100 * rng.random() + self.gain * rng.random()}

    text = 'task = "shaky"\ngrid.seed = [0, 1, 2]\n[cases]\nplain = {}\n"<b>[x](y)|*_a".gain = 6'
    hdphmt.run(config(text), tmp_path / "out")
    gaps = [6 * np.random.default_rng(seed).random(2)[1] for seed in range(3)]
    last = (tmp_path / "out/summary.md").read_text("utf-8").splitlines()[-1]
    assert f"{np.mean(gaps):+.2f} ± {np.std(gaps, ddof=1) / 3**0.5:.2f}" in last
    assert last.startswith(r"| \<b\>\[x\](y)\|\*\_a | case = plain | 3 seeds |")


def test_signals_and_volumes_are_denoised_and_other_features_are_tried(config, tmp_path):
    (tmp_path / "own").mkdir()
    np.save(tmp_path / "own/signal.npy", 500 * np.sin(np.arange(600) / 40))
    np.save(tmp_path / "own/volume.npy", 20.0 * np.indices((8, 12, 12))[1])
    path = config(DENOISE.replace("crop = 32", 'folder = "own"') + "stages.0.shifts = 2")
    _, *rows = hdphmt.run(path, tmp_path / "out")
    assert [row["psnr"] > row["input_psnr"] + 2 for row in rows] == [True, True]
    grid = {"grid.features.name": ["wavelet", "steerable-pyramid"], "data.max_images": 1}
    assert (
        len(hdphmt.run(config(DENOISE + "stages.0.shifts = 1"), tmp_path / "out", settings=grid))
        == 4
    )
    for unsuited in {"emission.degrees_of_freedom": 5}, {"topology.root_grid": [2]}:
        with pytest.raises(ConfigError, match=r"do not suit|not of the shape"):
            hdphmt.run(config(DENOISE), tmp_path / "never", settings=grid | unsuited)
    assert not (tmp_path / "never").exists()


@pytest.mark.skipif(os.name != "posix", reason="a lock shows that a worker lives")
def test_workers_end_when_their_parent_is_killed(config, tmp_path, folder):
    import fcntl

    (tmp_path / "stuck.py").write_text(STUCK_FILE)
    path = config('task = "stuck"\nplugins = ["stuck.py"]')
    kill_run_once((tmp_path / "started").exists, path, "out", workers=2)
    with (tmp_path / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
    assert not (tmp_path / "survived").exists()


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_shipped_experiments_load_at_both_sizes(path, data_folder):
    full, reduced = (plan(path, data_folder, size, {}).cells for size in (False, True))
    assert {cell.key for cell in full}.isdisjoint(cell.key for cell in reduced)


@pytest.mark.parametrize(
    ("setting", "n_curves"), [("data.sigma=25", 0), ('grid."data.sigma"=[25]', 1)]
)
def test_a_key_of_the_grid_can_be_set_though_a_curve_uses_it(config, tmp_path, setting, n_curves):
    text = DENOISE + 'curves = [{ x = "data.sigma", y = "psnr" }]\ngrid."data.sigma" = [10, 30]'
    command = ["run", str(config(text)), "-o", str(tmp_path / "out"), "--set", setting]
    assert CliRunner().invoke(main, command).exit_code == 0
    (cell,) = json.loads((tmp_path / "out/config.json").read_text())
    assert cell["config"]["data"]["sigma"] == 25
    assert len(list(tmp_path.glob("out/figures/summary-*.png"))) == n_curves


@pytest.mark.parametrize(
    ("text", "remedy"),
    [("seed = 1", "'task' is missing"), ('task = "segment"', 'preset = "default"')],
)
def test_a_bare_config_is_told_what_it_lacks(config, tmp_path, text, remedy):
    with pytest.raises(ConfigError, match=remedy):
        hdphmt.run(config(text), tmp_path / "out")


def test_metrics_that_are_not_finite_are_null_in_json(config, tmp_path):
    @hdphmt.register
    class Undefined(Task):
        name, metrics = "undefined", ("ratio",)

        def measure(self, rng):
            return {"ratio": np.nan}

    hdphmt.run(config('task = "undefined"'), tmp_path / "out")
    assert json.loads((tmp_path / "out/metrics.json").read_text())[0]["ratio"] is None
