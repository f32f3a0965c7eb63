import errno
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxdrop as jd
from jaxdrop.cli import main


@pytest.mark.slow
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


@pytest.mark.slow
def test_import_loads_only_the_numerical_core():
    code = "import sys; from jaxdrop import *; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "jax" in loaded.stdout.split()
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


@pytest.mark.slow
def test_fit_and_predict_numbers(table, tmp_path):
    out = fit_and_predict(table, tmp_path, "--target", "size", "--drop", "label")
    assert len(out) == 3
    assert out["prediction"][0] == pytest.approx(120, abs=3)


@pytest.mark.slow
def test_compare_a_table_by_regression(table, tmp_path):
    options = "--target size --hidden 8 8 --exact-width 6 --epochs 20 --members 7 --repeats 1"
    main(["compare", table, *options.split(), "--out", str(tmp_path)])
    rows = json.loads((tmp_path / "results.json").read_text())["one_hidden_layer"]["predictors"]
    assert rows["exact geometric"]["gaps"]["rmse"]["verdict"] == "rounding"
    frame = pd.read_csv(table, sep=";", decimal=",")
    frame.assign(size=1e-6 * frame["size"] + 5).to_csv(table, index=False)
    main(["compare", table, *options.split(), "--out", str(tmp_path)])
    results = json.loads((tmp_path / "results.json").read_text())
    before, after = (
        r["exact arithmetic"] for r in (rows, results["one_hidden_layer"]["predictors"])
    )
    assert 1 < before["scores"]["rmse"] < 2 * frame["size"].std()
    assert after["scores"]["rmse"] == pytest.approx(1e-6 * before["scores"]["rmse"], rel=1e-2)
    shift = after["scores"]["log_loss"] - before["scores"]["log_loss"]
    assert shift == pytest.approx(np.log(1e-6), abs=1e-2)
    least = results["least_certain"][0]
    assert float(least["target"]) == pytest.approx(
        5 + 1e-6 * frame["size"][least["row"] - 1], abs=1e-7
    )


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


@pytest.mark.slow
def test_a_console_that_cannot_show_a_name_still_gets_a_model(table, tmp_path, monkeypatch):
    path, console = Path(table), io.TextIOWrapper(io.BytesIO(), "cp1252")
    path.write_text(path.read_text().replace("a;", "Δt;", 1), "utf-8")
    monkeypatch.setattr(sys, "stdout", console)
    main(["fit", table, "--target", "size", "--drop", "label", "--out", str(tmp_path / "模型")])
    assert jd.load(tmp_path / "模型")["schema"].columns[0].name == "Δt"
    assert rb"\u0394t" in console.buffer.getvalue()


@pytest.mark.slow
def test_a_failed_write_leaves_all_old_results_whole(table, tmp_path, monkeypatch):
    out, written = tmp_path / "out", []
    old = {out / name: b"old" for name in ("results.json", "training.png", "convergence.png")}
    out.mkdir()
    for path, content in old.items():
        path.write_bytes(content)

    def fill_the_disk(descriptor):
        written.append(descriptor)
        if len(written) == len(old):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    options = "--target size --hidden 8 8 --exact-width 6 --epochs 20 --members 7 --repeats 1"
    with pytest.raises(SystemExit, match=r"convergence\.png: No space left"):
        main(["compare", table, *options.split(), "--out", str(out)])
    assert {path: path.read_bytes() for path in out.iterdir()} == old
