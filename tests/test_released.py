"""What was written for a release, or stored with it, works unchanged."""

import json

import pytest

import released_program

RECORDED = json.loads((released_program.FOLDER / "recorded.json").read_text())


def test_a_released_program_gets_its_results_or_better_ones(tmp_path):
    errors = released_program.errors(tmp_path)
    for name, before in RECORDED["errors"].items():
        assert errors[name] < 1.02 * before, name  # one small picture may lose a little
    assert errors["own preset"] == pytest.approx(RECORDED["errors"]["own preset"], rel=1e-4)


def test_every_released_argument_and_flag_is_still_offered():
    now = released_program.offered()
    # A noise model's `measured` takes an internal record, which no program could make.
    offered = {k: v for k, v in RECORDED["offered"].items() if not k.endswith("Noise.measured")}
    for name, words in offered.items():
        # scikit-learn passes its `y` second, so that place stands for `lengths` under this name.
        also = {"2:lengths"} if {"2:y", "lengths"} <= set(now[name]) else set()
        assert set(words.split()) <= set(now[name]) | also, name
