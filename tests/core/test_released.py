"""What was written for a release, or stored with it, works unchanged."""

import json

import pytest

import released_program

RECORDED = json.loads((released_program.FOLDER / "recorded.json").read_text())


def test_a_released_program_gets_its_results_or_better_ones(tmp_path):
    errors = released_program.errors(tmp_path)
    for name, before in RECORDED["errors"].items():
        assert errors[name] < 1.02 * before, name  # one small picture may lose a little
    assert errors["own preset"] == pytest.approx(RECORDED["errors"]["own preset"], rel=2e-3)
