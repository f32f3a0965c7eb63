"""What `jaxdrop predict` gives to a model, and how its lines match those of the input."""

import argparse
import csv
from types import SimpleNamespace

import numpy as np
import pytest

from jaxdrop import storage
from jaxdrop.commands import predict as command
from jaxdrop.data.tables import read_features, read_table

TRAINING = "dose,kind,y\n10,a,1.5\n20,b,2.5\n50,a,3.5\n"


@pytest.fixture
def predict(write, tmp_path, monkeypatch):
    """Give a function that runs the command with a model that adds up its features."""

    def predict_all(x, coverage):
        parts = dict.fromkeys(["mean", "variance", "noise", "disagreement"], x.sum(1))
        return parts | {"intervals": np.zeros((len(x), 2))}

    def predict(new, *options, training=TRAINING, allow_nan=False):
        tags = SimpleNamespace(input_tags=SimpleNamespace(allow_nan=allow_nan))
        model = SimpleNamespace(predict_all=predict_all, __sklearn_tags__=lambda: tags)
        saved = {"schema": read_table(write(training), "y").schema, "estimator": model}
        monkeypatch.setattr(storage, "load", lambda path: saved)
        command.add_arguments(parser := argparse.ArgumentParser())
        paths = [str(write("", "model")), str(write(new)), "--out", str(tmp_path / "out")]
        (content,) = command.run(parser.parse_args([*paths, *options])).files.values()
        header, *rows = csv.reader(content.decode().splitlines())
        return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))

    return predict


def test_ids_come_first_and_as_they_were_typed(predict):
    new = "dose,kind,=key,upper\n10,a,007,NA\n20,b,=1+1,1.50\n"
    out = predict(new, "--id", "=key", "--id", "Upper", "--id", "dose")
    assert list(out.items())[:4] == [
        ("'=key", ["007", "'=1+1"]),
        ("input upper", ["NA", "1.50"]),
        ("dose", ["10", "20"]),
        ("prediction", ["11.0", "21.0"]),
    ]
    with pytest.raises(ValueError, match="no column is 'name'"):
        predict(new, "--id", "name")


def test_only_a_model_that_takes_nan_gets_it(predict):
    new = "dose,kind\n10,c\n,a\n10,b\n"
    assert predict(new)["prediction"] == ["10.0", "21.0", "11.0"]
    assert predict(new, allow_nan=True)["prediction"] == ["nan", "nan", "11.0"]


def test_an_empty_line_of_a_single_column_is_a_row(predict):
    out = predict("dose\n10\n\n1,5\n", training="dose,y\n9,1.5\n15,2.5\n24,3.5\n")
    assert out["prediction"] == ["10.0", "15.0", "1.5"]


def test_rows_are_numbered_only_if_some_were_skipped(predict):
    assert predict("dose,kind\n10,a\n\n,\n20,b\n")["row"] == ["1", "4"]
    assert "row" not in predict("dose,kind\n10,a\n20,b\n\n")


def test_rows_unlike_the_training_rows_are_reported(write, caplog):
    schema = read_table(write(TRAINING), "y").schema
    read_features(write("dose,kind\n55,a\n70,\n-5,c\n"), schema)
    assert caplog.messages == [
        "'dose' has 2 values far outside the training range, like '70': rows 2, 3",
        "'kind' has 1 missing cells, though none was in training: row 2",
        "'kind' has 1 unseen values, like 'c': row 3",
    ]
