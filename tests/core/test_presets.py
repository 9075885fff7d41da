"""Presets and settings are read strictly, and refusals name the key."""

import pytest

import hdphmt
from hdphmt._presets import SHIPPED, load_task
from hdphmt_core import ConfigError, Task, build, describe

OWN = 'preset = "haar"\ntask = "denoise"\n# café\nsampler = { sweeps = 7 }\n'


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*/*.toml")), ids=lambda path: path.stem)
def test_a_shipped_preset_loads_and_describes_itself(path):
    task = load_task(path.parent.name, path.stem)
    assert describe(build(Task, describe(task))) == describe(task)


@pytest.mark.parametrize(
    "saved", [OWN.encode(), OWN.encode("utf-8-sig"), OWN.replace("\n", "\r\n").encode()]
)
def test_a_users_preset_builds_on_another(tmp_path, saved):
    (tmp_path / "own.toml").write_bytes(saved)
    task = load_task("denoise", tmp_path / "own.toml", {"features.family": "db2"})
    assert (task.sampler.sweeps, task.sampler.clean_rounds, task.features.family) == (7, 5, "db2")


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (OWN.encode("utf-16"), "Save it as UTF-8"),
        (b"sampler = {", "not valid TOML"),
        (b'preset = "own.toml"', "builds on itself"),
        (b'task = "categorize"', "its task is 'categorize'"),
        (b"[grid]", "no 'grid'"),
        (b"", "'features' is missing"),
    ],
)
def test_a_bad_preset_file_is_refused(tmp_path, saved, message):
    (tmp_path / "own.toml").write_bytes(saved)
    with pytest.raises(ConfigError, match=message):
        hdphmt.Denoiser(tmp_path / "own.toml")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sampler.sweep": 3}, "sampler: unknown key 'sweep'. Did you mean 'sweeps'"),
        ({"sampler.sweeps": 2.7}, "sampler.sweeps: expected a whole number"),
        ({"sampler.sweeps": True}, "sampler.sweeps: expected a whole number"),
        ({"sampler.sweeps": 0}, "sweeps must be at least 1"),
        ({"sampler.alpha": float("nan")}, "alpha must be above zero"),
        ({"sampler.resample_concentrations": "false"}, "expected true or false"),
        ({"stages.0.shifts": "4"}, "stages.0.shifts: expected a whole number"),
        ({"stages.3.shifts": 4}, "unknown position '3'"),
        ({"topology.transitions": "tide"}, "Did you mean 'tied'"),
        ({"topology.root_grid": [2] * 4}, "root_grid takes a number for each axis"),
        ({"emission": "zero-mean-gausian"}, "Did you mean 'zero-mean-gaussian'"),
        ({"features.family": "harr"}, "Did you mean 'haar'"),
        ({"sampler": "collapsed"}, "cannot learn from noisy data"),
    ],
)
def test_a_bad_setting_is_refused_by_its_key(settings, message):
    with pytest.raises(ConfigError, match=message):
        hdphmt.Denoiser("haar", settings=settings)


def test_an_unknown_preset_names_the_nearest():
    with pytest.raises(ValueError, match="Did you mean 'transfer'"):
        hdphmt.Denoiser("transfr")


def test_swapping_a_part_keeps_only_the_settings_that_it_shares():
    task = load_task(
        "categorize", "sift-hmt", {"topology.name": "bag", "sampler.name": "collapsed"}
    )
    assert (task.topology.name, task.sampler.name, task.sampler.gamma) == ("bag", "collapsed", 10)
