import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from jaxdrop.cli import main


def test_compare_tells_the_story(tmp_path, capsys):
    options = "--hidden 32 32 --exact-width 8 --epochs 20 --members 256 --repeats 2 --seed 1"
    main(["compare", *options.split(), "--out", str(tmp_path)])
    results = json.loads((tmp_path / "results.json").read_text())
    exact = results["one_hidden_layer"]["predictors"]["exact geometric"]
    assert exact["gaps"]["distance"]["verdict"] == "rounding"
    assert (
        results["deep"]["predictors"]["sampled geometric"]["gaps"]["distance"]["verdict"] == "real"
    )
    assert "all 256 sub-networks" in capsys.readouterr().out
    assert {file.stem for file in tmp_path.glob("*.png")} == {
        "training",
        "convergence",
        "least_certain",
    }


@pytest.mark.parametrize(
    "options",
    [
        "--members 0",
        "--members many",
        "--rate 1.5",
        "--input-rate nan",
        "--hidden 0",
        "--seed -1",
        "--epochs 0",
        "--exact-width 40",
        "--dataset cifar",
        "--rate 0.1 0.2 0.3",
    ],
)
def test_a_bad_option_is_one_line_that_names_it(options, capsys, tmp_path):
    with pytest.raises(SystemExit) as stop:
        main(["compare", *options.split(), "--out", str(tmp_path / "out")])
    message = stop.value.code if isinstance(stop.value.code, str) else capsys.readouterr().err
    assert stop.value.code
    assert len(message.splitlines()) == 1
    assert all(word in message for word in options.split()[:2])
    assert not (tmp_path / "out").exists()


def test_import_loads_only_the_numerical_core():
    code = "import sys, jaxdrop; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"matplotlib", "sklearn", "pooch", "pandas", "scipy.stats"} & set(
        loaded.stdout.split()
    )


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    a, group = rng.normal(size=50), rng.choice(["north", "south"], 50)
    label = np.where(a > 0, "=SUM(A1)", "low")
    frame = pd.DataFrame(
        {"a": a, "group": group, "label": label, "size": 100 + 10 * a + 5 * (group == "north")}
    )
    frame.to_csv(tmp_path / "table.csv", sep=";", decimal=",", index=False)
    (tmp_path / "new.csv").write_text("Group,A\nnorth,1.5\neast,-1.5\nsouth,\n")
    return str(tmp_path / "table.csv")


def fit_and_predict(table, tmp_path, *options):
    model, out = str(tmp_path / "model"), str(tmp_path / "out.csv")
    main(["fit", table, *options, "--out", model])
    main(["predict", model, str(tmp_path / "new.csv"), "--out", out])
    return pd.read_csv(out)


def test_fit_and_predict_classes(table, tmp_path, capsys):
    out = fit_and_predict(table, tmp_path, "--target", "label", "--drop", "size")
    assert out["prediction"].tolist()[:2] == ["'=SUM(A1)", "low"]
    assert out["set"].tolist() == ["'=SUM(A1)|low"] * 3  # too few rows for a smaller one
    assert out["probability low"][1] > 0.9
    said = capsys.readouterr().out
    assert all(
        part in said for part in ("50 rows", "classification", "left out", "held-out", "accuracy")
    )


def test_fit_and_predict_numbers(table, tmp_path):
    out = fit_and_predict(table, tmp_path, "--target", "size", "--drop", "label")
    assert len(out) == 3
    assert out["prediction"][0] == pytest.approx(120, abs=3)


def test_compare_a_table_by_regression(table, tmp_path):
    options = "--target size --hidden 8 8 --exact-width 6 --epochs 20 --members 7 --repeats 1"
    main(["compare", table, *options.split(), "--out", str(tmp_path)])
    rows = json.loads((tmp_path / "results.json").read_text())["one_hidden_layer"]["predictors"]
    assert rows["exact geometric"]["gaps"]["rmse"]["verdict"] == "rounding"


def test_no_command_overwrites_its_input(table, tmp_path):
    (tmp_path / "results.json").hardlink_to(table)
    before = (tmp_path / "table.csv").read_bytes()
    for command in (
        ["fit", table, "--target", "size", "--out", table],
        ["predict", table, str(tmp_path / "new.csv"), "--out", str(tmp_path / "results.json")],
        ["compare", table, "--target", "size", "--out", str(tmp_path)],
    ):
        with pytest.raises(SystemExit, match="would overwrite the input"):
            main(command)
    assert (tmp_path / "table.csv").read_bytes() == before
