"""An experiment's results belong to its data and settings, and its figures suit a paper."""

import os
import subprocess
import sys

import attrs
import numpy as np
import pytest
from PIL import Image
from test_experiments import AWKWARD, CATEGORIZE, DENOISE, blur, config, scheduler  # noqa: F401

import hdphmt
from hdphmt._presets import load_task
from hdphmt._scenes import Pictures
from hdphmt.experiments.pictures import cached_scenes
from hdphmt.experiments.plan import plan
from hdphmt.experiments.report import as_latex
from hdphmt_core import ConfigError, Task

# ruff: noqa: F811
FAST = 'task = "denoise"\npreset = "fast"\ndata = { crop = 32, sigma = 20 }\n'
TASK_FILE = """
import os
import attrs, hdphmt
from hdphmt_core import Task

@hdphmt.register
@attrs.frozen(kw_only=True, eq=False)
class Where(Task):
    name, metrics = "where", ("process", "edition")

    def measure(self, rng):
        return {"process": os.getpid(), "edition": 1}
"""
FEATURES_FILE = """
import os
import attrs, hdphmt
from hdphmt_plugins.features.descriptors import DenseSift

@hdphmt.register
@attrs.frozen(kw_only=True, eq=False)
class Noted(DenseSift):
    name = "noted"

    def descriptors(self, picture):
        with open(LOG, "a") as file:
            print(os.getpid(), file=file)
        return super().descriptors(picture)
"""


def test_pictures_of_one_name_size_and_date_keep_their_own_features(tmp_path, monkeypatch):
    monkeypatch.setattr("hdphmt.experiments.pictures.STORING_RATE", 1e30)
    paths = [tmp_path / colour / "0.bmp" for colour in ("red", "blue")]
    for path in paths:
        path.parent.mkdir()
        Image.new("RGB", (16, 16), path.parent.name).save(path)
        os.utime(path, (1e9, 1e9))
    task = load_task("image-model", "default", {"features": "dense-colour"}).prepared(
        Pictures(paths)
    )
    red, blue = cached_scenes(task, paths, tmp_path)
    assert np.abs(red[0][0] - blue[0][0]).max() > 0.5


@pytest.mark.parametrize("inner", ["", "images"])
def test_renaming_a_category_outdates_a_cell(config, tmp_path, inner):
    for file in list(tmp_path.glob("scenes/*/*.png")):
        os.renames(file, file.parent / inner / file.name)
    path = config(CATEGORIZE)
    before = plan(path, None, False, {}).cells[0].key
    (tmp_path / "scenes" / AWKWARD[0]).rename(tmp_path / "scenes" / "=2")
    assert plan(path, None, False, {}).cells[0].key != before


@pytest.mark.parametrize(
    ("text", "key", "values"),
    [
        (FAST, "sampler.alpha", [1, 10]),
        (FAST, "stages.0.tuning_steps", [0, 10]),
        (DENOISE, "stages.0.prior_share", [0.1, 1]),
        (DENOISE, "data.train_images", [1, 2]),
        (CATEGORIZE, "features.dimensions", [8, 16]),
        (CATEGORIZE, "sampler.clean_rounds", [1, 2]),
        (CATEGORIZE, "topology", ["quadtree", {"name": "quadtree"}]),
    ],
    ids=range(7),
)
def test_a_grid_over_an_ignored_setting_is_refused(config, tmp_path, text, key, values):
    with pytest.raises(ConfigError, match=f"{key} has no effect"):
        hdphmt.run(config(text), tmp_path / "out", settings={f"grid.{key}": values})


def test_a_setting_that_only_some_cells_ignore_is_pointed_out(config, caplog):
    grid = {"features.words": [0, 12], "features.dimensions": [8, 16]}
    settings = {"grid": grid, "emission": "diagonal-gaussian"}
    assert len(plan(config(CATEGORIZE), None, False, settings).cells) == 4
    assert "dimensions has no effect where features.words = 12" in caplog.text


def test_a_plugins_idle_setting_shows_in_a_report_fit_for_a_paper(config, tmp_path):
    @hdphmt.register
    @attrs.frozen(kw_only=True)
    class Deaf(Task):
        name, metrics = "deaf", ("psnr",)
        step_size: int = 1
        unheard: int = 1

        def measure(self, rng):
            return {"psnr": self.step_size + rng.random()}

    path = config("""
        task = "deaf"
        grid = { step_size = [1, 2], unheard = [1, 2], seed = [0, 1] }
        curves = [{ x = "step_size", y = "psnr", x_label = "Old" }]
    """)
    hdphmt.run(path, out := tmp_path / "out")
    hdphmt.run(path, out, settings={"curves": [{"x": "step_size", "y": "psnr"}]})
    page = (out / "report.html").read_text("utf-8")
    assert page.count("Every value of") == page.count("Every value of unheard") == 1
    (figure,) = out.glob("figures/*.pdf")
    assert figure.name == "summary-1-psnr-db-against-step-size.pdf"
    assert b"/FontFile2" in figure.read_bytes()
    assert b"/Type3" not in figure.read_bytes()
    assert r"Step size & Unheard & PSNR (dB) \\" in (out / "summary.tex").read_text()


def test_error_bars_are_deviations_over_seeds():
    (bars,) = hdphmt.plots.curves({"a": [(2, [1, 3]), (1, 5)]}, "x", "y").axes[0].containers
    assert list(bars[0].get_ydata()) == [5, 2]
    assert bars[2][0].get_segments()[1][:, 1] == pytest.approx([2 - 2**0.5, 2 + 2**0.5])


def test_text_in_a_latex_table_stays_text():
    table = as_latex([{"case": r"[\input{a_b}] & 5%", "psnr": "1.0 ± 0.1"}])
    assert r"{[}\textbackslash{}input\{a\_b\}] \& 5\% & 1.0 $\pm$ 0.1 \\" in table
    assert table.startswith(r"\begin{tabular}{lr}")


def test_an_image_model_is_scored_on_pictures_that_it_has_not_seen(config, tmp_path):
    path = config("""
        task = "image-model"
        preset = "default"
        data = { folder = "scenes", train_images = 6 }
        sampler = { max_states = 6, sweeps = 10 }
        cases.tree = { figures = ["pairwise-histograms"] }
        cases.bag = { topology = "bag" }
    """)
    tree, bag = hdphmt.run(path, tmp_path / "out")
    assert tree["held_out_log_likelihood"] > bag["held_out_log_likelihood"]
    assert len(list(tmp_path.glob("out/figures/pairwise-histograms-tree-*"))) == 2
    with pytest.raises(ConfigError, match="leaves none of the 10 pictures"):
        hdphmt.run(path, tmp_path / "out", settings={"data.train_images": 10})


@pytest.mark.slow
def test_a_plugin_file_reaches_workers_and_editing_it_outdates_results(config, tmp_path):
    path = config('task = "where"\ngrid.seed = [0, 1]')
    for edition in "1", "2":
        (tmp_path / "mine.py").write_text(TASK_FILE.replace(": 1}", f": {edition}}}"))
        command = ["--plugin", "mine.py", "run", path, "-o", "out", "--workers", "2"]
        subprocess.run([sys.executable, "-m", "hdphmt", *command], cwd=tmp_path, check=True)
        assert f" {edition}.00 ± 0.00" in (tmp_path / "out/summary.md").read_text("utf-8")


@pytest.mark.slow
def test_a_clusters_workers_compute_the_features_of_a_plugin_file(config, tmp_path, scheduler):
    log = tmp_path / "processes.txt"
    (tmp_path / "noted.py").write_text(f"LOG = {str(log)!r}\n{FEATURES_FILE}")
    path = config('plugins = ["noted.py"]' + CATEGORIZE.replace("dense-sift", "noted"))
    rows = hdphmt.run(path, tmp_path / "out", scheduler=scheduler.scheduler.address)
    assert rows[0]["accuracy"] == 100
    processes = set(map(int, log.read_text().split()))
    assert processes
    assert os.getpid() not in processes
