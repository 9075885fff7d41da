import csv
import io
import shutil
import unicodedata

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from hdphmt.cli import main
from textures import QUICK, texture

SETTINGS = [word for pair in QUICK["default"].items() for word in ("--set", "{}={}".format(*pair))]
FOLDERS = {"level": unicodedata.normalize("NFD", "côte"), "upright": "=forêt", "blotchy": "a, b"}


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def train(folder, model):
    return run("train", "categorizer", folder, "-o", model, *SETTINGS)


def save(path, kind, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = Image.fromarray(texture(kind, np.random.default_rng(seed)))
    picture.convert("RGB" if seed % 2 else "L").save(path)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    names = ["one.JPG", "deux é.png", "3.TIF", "more/4.bmp", "5.jpeg", "6.png"]
    for spare, (kind, name) in enumerate(FOLDERS.items()):
        for seed, file in enumerate(names[spare:]):
            save(folder / name / file, kind, seed)
        for stray in "Thumbs.db", "notes.txt", "._one.JPG":
            (folder / name / stray).write_text("not a picture")
    (folder / "a, b" / "broken.png").write_text("not a picture")
    for stray in ".git", "__MACOSX":
        (folder / stray).mkdir()
    save(folder / "cover.png", "level", 0)
    return folder


@pytest.fixture(scope="module")
def trained(scenes, tmp_path_factory):
    model = tmp_path_factory.mktemp("model") / "scenes.npz"
    return model, train(scenes, model)


def test_training_takes_a_folder_as_people_have_it(trained):
    model, result = trained
    assert result.exit_code == 0
    assert "15 pictures: =forêt (5), a, b (4), côte (6)" in result.stderr
    assert "broken.png" in result.stderr
    assert "cover.png" in result.stderr
    assert list(model.parent.iterdir()) == [model]


def test_the_table_is_inert_and_a_bad_picture_loses_nothing(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "=1+1.png", "upright", 10)
    save(tmp_path / "new" / 'é, "x".PNG', "level", 11)
    (tmp_path / "bad.jpg").write_bytes(b"")
    result = run("categorize", trained[0], "=1+1.png", "bad.jpg", "gone.png", "new", "--all")
    header, *rows = csv.reader(io.StringIO(result.stdout))
    assert header == ["file", "category", "probability", "'=forêt", "a, b", "côte"]
    assert [row[:2] for row in rows] == [["./=1+1.png", "'=forêt"], ['new/é, "x".PNG', "côte"]]
    assert [row[2] for row in rows] == [rows[0][3], rows[1][5]]
    assert result.exit_code == 1
    assert "bad.jpg" in result.stderr
    assert "gone.png" in result.stderr
    assert run("categorize", trained[0], "new").exit_code == 0


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (None, "only the category 'sea'"),
        ("notes.txt", "'hills' has no pictures"),
        ("broken.png", "'hills' has no picture that can be read"),
    ],
)
def test_a_lone_or_empty_category_is_named(other, message, tmp_path):
    save(tmp_path / "in" / "sea" / "1.png", "level", 0)
    if other:
        (tmp_path / "in" / "hills").mkdir()
        (tmp_path / "in" / "hills" / other).write_text("not a picture")
    result = train(tmp_path / "in", tmp_path / "model.npz")
    assert result.exit_code == 1
    assert message in result.stderr
    assert not (tmp_path / "model.npz").exists()


def test_a_model_is_not_replaced_unasked(scenes, trained, tmp_path):
    model = shutil.copy(trained[0], tmp_path)
    assert "--overwrite" in train(scenes, model).stderr
