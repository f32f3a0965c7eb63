import json
import subprocess
import sys

import pytest

from jaxdrop.cli import main


def test_compare_tells_the_story(tmp_path, capsys):
    options = "--widths 32 32 --exact-width 8 --epochs 20 --members 256 --repeats 2 --seed 1"
    main(["compare", *options.split(), "--out", str(tmp_path)])
    results = json.loads((tmp_path / "results.json").read_text())
    exact = results["one_hidden_layer"]["rows"]["exact geometric"]
    assert exact["gaps"]["distance"]["verdict"] == "rounding"
    assert results["deep"]["rows"]["sampled geometric"]["gaps"]["distance"]["verdict"] == "real"
    assert "all 256 sub-networks" in capsys.readouterr().out
    assert {file.stem for file in tmp_path.glob("*.png")} == {
        "training",
        "convergence",
        "least_sure",
    }


@pytest.mark.parametrize(
    "options",
    [
        "--members 0",
        "--members many",
        "--rate 1.5",
        "--input-rate nan",
        "--widths 0",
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
    assert not {"matplotlib", "sklearn", "pooch", "scipy.stats"} & set(loaded.stdout.split())
