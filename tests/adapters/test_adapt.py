"""What `adapt` does alike for every library: rows, outputs, arguments and refusals."""

import subprocess
import sys
from collections import UserDict

import equinox as eqx
import numpy as np
import pytest

import jaxdrop as jd

A, B = np.array([1.0, 2.0]), np.array([10.0, 30.0])


class Pair(eqx.Module):
    def __call__(self, a, b, scale=1):
        return {"logits": scale * (a - b), "sum": a + b}


class Whole(eqx.Module):
    def __call__(self, batch):
        first, second = batch.values() if isinstance(batch, dict) else batch
        return first - second, first + second


@pytest.mark.parametrize("row", [(A, B), {"b": B, "a": A}], ids=["tuple", "dict"])
@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        (Pair(), {}, [-9, -28]),
        (Pair(), {"arguments": {"scale": 2}}, [-18, -56]),
        (Pair(), {"output": "sum"}, [11, 32]),
        (Pair(), {"output": lambda outputs: -outputs["sum"]}, [-11, -32]),
        (Whole(), {"output": 0}, [-9, -28]),
    ],
)
def test_rows_go_in_and_the_chosen_output_comes_out(model, options, expected, row):
    fn, params = jd.adapt(model, **options)
    assert fn(None, params, row).tolist() == expected


@pytest.mark.parametrize(
    ("model", "output", "message"),
    [(Whole(), None, "returns 2 outputs; choose one"), (Pair(), "mean", "'logits', 'sum'")],
)
def test_an_unclear_output_is_refused(model, output, message):
    fn, params = jd.adapt(model, output=output)
    with pytest.raises(ValueError, match=message):
        fn(None, params, (A, B))


def test_a_row_may_hold_lists_of_numbers():
    fn, params = jd.adapt(Pair())
    assert fn(None, params, UserDict(a=[1, 2], b=[10, 30])).tolist() == [-9, -28]


@pytest.mark.parametrize(
    ("batched", "note"), [(False, r"one row: \(\(2,\), \(3,\)\)"), (True, r"batch.*\(1, 3\)")]
)
def test_a_models_error_says_what_it_was_given(batched, note):
    fn, params = jd.adapt(Pair(), batched=batched)
    with pytest.raises(TypeError, match=f"was given .*{note}"):
        fn(None, params, (A, np.ones(3)))


def test_an_unknown_model_and_an_old_library_are_named(monkeypatch):
    with pytest.raises(TypeError, match=r"got builtins\.dict"):
        jd.adapt({})
    monkeypatch.setattr(eqx, "__version__", "0.9.2")
    with pytest.raises(ImportError, match=r"equinox 0\.13 or newer, but 0\.9\.2"):
        jd.adapt(Pair())


@pytest.mark.slow
def test_importing_jaxdrop_imports_none_of_the_libraries():
    code = "import sys; from jaxdrop import adapt; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "jaxdrop.adapters" in loaded
    assert not {"flax", "equinox", "keras", "torch", "transformers"} & set(loaded)
