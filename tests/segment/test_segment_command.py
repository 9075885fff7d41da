"""`hdphmt segment`, and tables as people save them."""

import csv
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import hdphmt
from hdphmt.cli import main
from hdphmt_core import InputError
from hdphmt_plugins.formats._table import read_table
from hdphmt_plugins.formats._table_nodes import read_nodes

CLEAN = "cell,mother,size,speed\n1,,1.5,10\n2,1,,20\n3,1,-2.25,30\n4,3,4.0,45\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
HEADER, *ROWS = CLEAN.splitlines()
TREE = {"id": "cell", "parent": "mother"}


@pytest.fixture
def read(tmp_path):
    def nodes(text, **options):
        (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_nodes(read_table(tmp_path / "table.csv"), **options)

    return nodes


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        "Cells; day 2, 2024;;\n;;;\n" + SEMICOLONS + ";;;\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("1.5", '"1,5"').replace("-2.25", '"-2,25"').replace("4.0", "4"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n,,-,-\n", 1),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",,", ",NA,").replace(",", "   "),
        CLEAN.replace("\n", "\nCell,Mother,Size,Speed\n,,(µm),(µm/s)\n", 1).encode("cp1252"),
        CLEAN.replace("\n", "\n\n  \n"),
        CLEAN.replace("\n", ",\n"),
        "My cells\nExported,2024\n\n" + CLEAN,
        CLEAN.replace(",,", ",NA,"),
        CLEAN.replace("1,,1.5", "1,-1,1.5").replace(",1,", ",1.0,"),
        CLEAN.replace("cell,mother", " Cell ,MOTHER"),
        CLEAN.replace("-2.25", "\N{MINUS SIGN}225e-2"),
        "\n".join([HEADER, *ROWS[::-1]]),
        "\n".join(",".join(row.split(",")[::-1]) for row in [HEADER, *ROWS]),
        "\n".join([HEADER + ",day", *(row + ",31.07.2018" for row in ROWS)]),
        "cell,mother,size,speed\nA,,1.5,10\nAé,A,,20\nB,A,-2.25,30\nC,B,4,45",
        "\n".join(["," + HEADER, *(f"{n},{row}" for n, row in enumerate(ROWS))]),
    ],
)
def test_tables_as_people_save_them_give_the_same_nodes(read, text):
    nodes = read(text, **TREE)
    assert_array_equal(nodes.values, [[1.5, 10], [np.nan, 20], [-2.25, 30], [4, 45]])
    assert_array_equal(nodes.parents, [-1, 0, 0, 2])
    assert nodes.columns == ["size", "speed"]


@pytest.mark.parametrize(
    "text", ["x\n1.5\nNA\n2\n", "x\n1,5\nNA\n2\n", "Title\n\nx\n1.5\n\nn/a\n2", "1.5\nNA\n2\n"]
)
def test_a_single_column_is_one_sequence(read, text):
    assert_array_equal(read(text).values, [[1.5], [np.nan], [2]])
    assert_array_equal(read(text).parents, [-1, 0, 1])


def test_interleaved_sequences_are_told_apart_and_clocks_left_out(read):
    text = "run,time,unit,x\n" + "".join(f"{'ab'[n % 2]},{n // 2},1,{n % 3}\n" for n in range(30))
    nodes = read(text, sequence="run")
    assert_array_equal(nodes.parents, [-1, -1, *range(28)])
    assert nodes.columns == ["x"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("3,1,", "3,4,"), "row 4: '3' is its own ancestor"),
        ("Title\n\n" + CLEAN.replace("4,3,", "4,9,"), "row 7: unknown parent '9'"),
        (CLEAN.replace("4,3,", "2,3,"), "row 5: the id '2' is repeated: row 3"),
        (CLEAN.replace("4,3,", ",3,"), "row 5: the column 'cell' has no id"),
        (CLEAN.replace("30", "about 30"), "row 4: 'about 30' in the column 'speed'"),
        (CLEAN.replace("0\n", "0 000\n"), "row 2: '10 000'"),
        (CLEAN.replace("30", "1e999"), "row 4: '1e999'"),
        (CLEAN.replace("30", '"1,030"'), "row 4: .* may mark decimals or thousands"),
        (SEMICOLONS.replace("30", "1.030"), "row 4: .* may mark decimals or thousands"),
        ("cell;mother;x\n1;;733\n2;1;1,501\n", "row 3: .* may mark decimals or thousands"),
        ("cell\tmother\tx\n1\t\t733\n2\t1\t1.501\n", "row 3: .* decimals or thousands"),
        (SEMICOLONS.replace("4,0", "4.0"), "row 5: .* Use one decimal mark"),
        (CLEAN.replace("1.5", "1,5"), "row 2: 5 cells, but row 1 has 4"),
        (CLEAN.replace("1.5", '"1.5'), "Check its quotes"),
        (CLEAN + "Total,,3.25,105\n", "row 6: 'Total' looks like a summary"),
        (CLEAN.replace("size", "0.5"), "Give every column a name"),
        (CLEAN + "5,4\n", "row 6: 2 cells, but row 1 has 4"),
        (CLEAN.replace("mother", "mothers"), "unknown column 'mother'. Did you mean 'mothers'"),
        (CLEAN.replace("size", "cell"), "2 columns named 'cell'"),
        (bytes(range(256)), "not text"),
        (HEADER, "no rows below its header"),
        ("\n", "is empty"),
    ],
)
def test_a_faulty_table_is_refused_with_its_row(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, **TREE)


def test_the_output_keeps_the_table_and_adds_states(tmp_path):
    rng, table = np.random.default_rng(0), [["id", "parent", "x", "state"]]
    high = np.arange(60) % 3 == 0
    for row in range(60):
        x = f"{30 * high[row] + rng.normal():.2f}".replace(".", ",")
        table.append([f"c{row}", f"c{row + 3}" if row < 57 else "", x, "a; b"])
    table[9][2], table[1][3] = "NA", "=1+1"
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(table)
    command = ["segment", str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.csv")]
    command += ["--id", "id", "--parent", "parent", "--set", "sampler.sweeps=20"]
    result = CliRunner().invoke(main, [*command, "--plot", str(tmp_path / "states.png")])
    assert result.exit_code == 0, result.output
    written = list(csv.reader((tmp_path / "out.csv").read_text().splitlines(), delimiter=";"))
    table[1][3] = "'=1+1"
    assert [row[:4] for row in written] == table
    assert written[0][4:] == ["state_2", "probability"]
    assert [row[4] == "1" for row in written[1:]] == list(high)
    assert min(float(row[5].replace(",", ".")) for row in written[1:]) > 0.9
    assert result.stdout.splitlines()[1].split()[:3] == ["0", "40", "66.7%"]
    assert (tmp_path / "states.png").read_bytes().startswith(b"\x89PNG")
    assert "--overwrite" in CliRunner().invoke(main, command).output


def test_ids_and_earlier_results_are_not_modelled(read):
    rows = "".join(f"{n // 3},{n % 4},{n % 2},0.{n + 1}\n" for n in range(9))
    assert read("seq_id,x,state,probability\n" + rows).columns == ["x"]
    assert read("fluid,x,y,probability\n" + rows).columns == ["fluid", "probability", "x", "y"]


@pytest.mark.parametrize(
    ("line", "cause"), [("-o out.xlsx", "out.csv"), ("-o out.csv --plot a.xyz", "picture format")]
)
def test_outputs_of_the_wrong_kind_are_refused_before_reading(tmp_path, monkeypatch, line, cause):
    monkeypatch.chdir(tmp_path)
    assert cause in CliRunner().invoke(main, ["segment", "absent.csv", *line.split()]).stderr


TRUTH = np.arange(120) // 20 % 2
LEVELS = (20 * TRUTH + np.random.default_rng(0).normal(size=120)).round(2)
FRAME = pd.DataFrame({"frame": range(120), "größe": LEVELS})


@pytest.fixture
def segment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(frame, *words):
        frame.to_csv("in.csv", index=False)
        quick = [] if "--model" in words else ["--set", "sampler.sweeps=10"]
        line = ["segment", "in.csv", "-o", "out.csv", "--overwrite", *quick, *words]
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return pd.read_csv("out.csv"), result.output

    return run


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv.gz", "a.txt"])
def test_every_container_gives_the_same_values(tmp_path, name):
    writers = {"xlsx": FRAME.to_excel, "parquet": FRAME.to_parquet, "gz": FRAME.to_csv}
    if write := writers.get(name.split(".")[-1]):
        write(tmp_path / name, index=False)
    else:
        FRAME.to_csv(tmp_path / name, index=False, encoding="cp1252", sep=" ")
    nodes = read_nodes(read_table(tmp_path / name))
    assert nodes.columns == ["größe"]
    assert_array_equal(nodes.values[:, 0], LEVELS)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:9])
    with pytest.raises(InputError, match=name):
        read_nodes(read_table(tmp_path / name))


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("hdphmt_plugins.formats._table.MAX_BYTES", 1000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"1\n" * 1000))
    with pytest.raises(InputError, match="over the limit"):
        read_table(tmp_path / "a.csv.gz")


def test_names_that_repeat_are_joined_with_the_rows_below(read):
    header = "scorer,net,net,net,net\nbodyparts,nose,nose,tail,tail\ncoords,x,y,x,y\n"
    nodes = read(header + "".join(f"{n},{n % 2}.5,{n % 3},{n % 4},{n % 5}\n" for n in range(20)))
    assert nodes.columns == ["nose_x", "nose_y", "tail_x", "tail_y"]


@pytest.mark.parametrize("first", ["", "when,x,\n", "0,1,2\n"])
def test_no_row_of_data_is_taken_for_the_header(read, first):
    rows = [f"10:00:{n:02},{n % 3}.5," for n in range(20)]
    rows[0], rows[9] = "10:00:00,4,", "10:00:09,NA,lamp changed"
    assert read(first + "\n".join(rows)).values[:2, 0].tolist() == [4, 1.5]


def test_each_column_that_is_left_out_is_named_with_its_reason(segment):
    others = {
        "spot_id": (np.arange(120) ** 2 % 7, "an identifier"),
        "tick": (np.arange(120) % 40 / 10, "a counter"),
        "slot": (np.random.default_rng(0).permutation(120), "a counter, out of order"),
        "day": (np.arange(120) // 50, "a label that only rises"),
        "unit": (3, "constant"),
        "dose": (["ND", "1.5"] * 60, "60 of its cells are not numbers"),
        "mood": (["calm", "wild"] * 60, "words"),
    }
    said = segment(FRAME.assign(**{name: pair[0] for name, pair in others.items()}))[1]
    assert "Using the columns größe." in said and "frame (a clock" in said
    for name, (_, reason) in others.items():
        assert f"{name} ({reason}" in said


def test_rows_out_of_order_are_pointed_out_and_can_be_sorted(segment):
    shuffled = FRAME.sample(frac=1, random_state=0)
    assert '--order "frame"' in segment(shuffled)[1]
    found = segment(shuffled, "--order", "frame", "--intervals", "visits.csv")[0]
    assert found["frame"].tolist() == shuffled["frame"].tolist()
    visits = pd.read_csv("visits.csv")
    assert visits["first frame"].tolist() == list(range(0, 120, 20))
    assert visits["length"].tolist() == [20] * 6
    assert visits["whole"].tolist() == [0, 1, 1, 1, 1, 0]


def test_a_saved_model_is_applied_to_a_new_table(segment):
    words = FRAME.assign(mood=np.array(["calm", "=wild"])[TRUTH])
    first, said = segment(words, "--family", "mood=categorical", "--save", "model.npz")
    assert "mood=categorical" in said and "calm (100%)" in said and "dwell time" in said
    again = segment(words[["mood", "größe"]][30:], "--model", "model.npz")[0]
    assert again["state"].tolist() == first["state"][30:].tolist()
    assert "'=wild" in Path("out.csv").read_text()


def test_labelled_rows_name_the_states(segment):
    labels = np.full(120, "", object)
    labels[[3, 25]] = "rest", "active"
    found, said = segment(FRAME.assign(seen=labels), "--known", "seen", "--states", "2")
    assert "0 is active, 1 is rest" in said
    assert_array_equal(found["state"], 1 - TRUTH)


def test_only_the_named_column_is_censored(segment):
    lives = np.random.default_rng(0).gamma(40, 0.5, 120)
    cut = FRAME.assign(life=lives.clip(max=20), alive=np.where(lives > 20, "yes", "no"))
    segment(cut, "--censored", "alive=life", "--family", "life=gamma", "--save", "model.npz")
    values = hdphmt.load("model.npz").sample([2000])[0]
    assert values[:, 1].mean() == pytest.approx(20, abs=0.6) != cut["life"].mean()
    assert "all taken as lower bounds" in segment(cut, "--censored", "alive")[1]


def test_labels_that_look_like_numbers_are_not_modelled(tmp_path):
    codes = pd.Categorical(np.random.default_rng(0).choice([10, 20, 70], 120))
    more = {"observer": codes, "bird": np.repeat([*"abc"], 40), "ring": np.repeat([31, 7, 512], 40)}
    FRAME.assign(**more).to_parquet(tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet")
    assert read_nodes(table, sequence="bird").columns == ["größe"]
    assert read_nodes(table, ["observer"]).frame["observer"].dtype == "category"


def test_quoted_cells_between_spaces_stay_whole(tmp_path):
    (tmp_path / "a.txt").write_text('  site   "the level"\n"left  wing" 1.5 \r\n"" 2.5\nb\t3\n')
    table = read_table(tmp_path / "a.txt")
    table.write(tmp_path / "b.txt", {"state": np.arange(3)})
    found = pd.read_csv(tmp_path / "b.txt", sep=r"\s+").fillna("")
    assert found.to_dict("list") == {
        "site": ["left  wing", "", "b"],
        "the level": [1.5, 2.5, 3],
        "state": [0, 1, 2],
    }


@pytest.mark.parametrize("day", ["0{}/02/2024", "0{}.02.2024", "{} Feb 2024", "2/{}/24 9:30 PM"])
def test_dates_in_another_form_are_told_the_form_to_use(read, day):
    with pytest.raises(InputError, match="ISO 8601"):
        read("when,x\n" + "".join(f"{day.format(n)},{n}.5\n" for n in (1, 2, 3)), order="when")


@pytest.mark.parametrize(
    ("name", "cause"), [("in.csv", "is an input"), (300 * "a", "cannot write")]
)
def test_an_output_that_must_not_or_cannot_be_written_is_refused_before_reading(
    folder, name, cause
):
    Path("in.csv").touch()
    assert (
        cause in CliRunner().invoke(main, ["segment", "in.csv", "-o", name, "--overwrite"]).stderr
    )
