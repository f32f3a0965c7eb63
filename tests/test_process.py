"""What shows only in a process of its own: Ctrl-C, the cache of compiled code, and imports."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import jaxdrop as jd

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
COMMAND = "from jaxdrop.cli import command; command()"
FIT = ["fit", "table.csv", "--target", "y", "--out", "model"]
PREDICT = ["predict", "model", "table.csv", "--out", "old.csv"]
COMPARE = ["compare", "table.csv", "--target", "y", "--out", "."]

# This presses Ctrl-C at an audit event, and inside a callback of the garbage collector, where
# Python drops exceptions.
PRESS = """
import gc, signal, sys
signal.signal(signal.SIGINT, signal.{start})

def press(*_):
    gc.callbacks.remove(press)
    signal.raise_signal(signal.SIGINT)

def watch(event, details):
    if event == {event!r} and {part!r} in str(details[0]):
        print("pressed", flush=True)
        gc.callbacks.append(press)
        gc.collect(0)

sys.addaudithook(watch)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "table.csv").write_text("a,y\n" + "".join(f"{i % 7},{i / 3}\n" for i in range(15)))
    (tmp_path / "temporary").mkdir()
    for name in ("model", "old.csv", "results.json"):
        (tmp_path / name).write_text("old")
    return tmp_path


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    caches = tmp_path_factory.mktemp("caches")

    def run(folder, code, arguments=(), **variables):
        inherited = {name: value for name, value in os.environ.items() if "CACHE" not in name}
        ours = {"PYTHONPATH": ROOT, "TMPDIR": folder / "temporary", "XDG_CACHE_HOME": caches}
        return subprocess.run(
            [sys.executable, "-c", code, *arguments],
            cwd=folder,
            env=inherited | ours | variables,
            capture_output=True,
            text=True,
        )

    return run


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("arguments", "event", "part"),
    [
        (FIT, "import", "numpy"),
        (FIT, "import", "sklearn"),
        (FIT, "open", "table.csv"),
        (["fit", ROOT / "tests/files/tables/typed.parquet", *FIT[2:]], "open", "temporary/jaxdrop"),
        (FIT, "os.chmod", ".partial"),
        (PREDICT, "import", "pandas"),
        (COMPARE, "open", "table.csv"),
    ],
)
def test_ctrl_c_exits_with_130_and_changes_no_file(arguments, event, part, folder, python):
    before = contents(folder)
    press = PRESS.format(start="default_int_handler", event=event, part=part)
    done = python(folder, press + COMMAND, arguments)
    assert (done.returncode, done.stderr) == (130, "")
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("start", "event", "part"),
    [("default_int_handler", "os.rename", ".partial"), ("SIG_IGN", "import", "numpy")],
    ids=["too late", "in a background job"],
)
def test_ctrl_c_that_cannot_stop_the_work_reports_success(start, event, part, folder, python):
    done = python(folder, PRESS.format(start=start, event=event, part=part) + COMMAND, FIT)
    assert (done.returncode, "pressed" in done.stdout) == (0, True)
    assert "estimator" in jd.load(folder / "model")


def test_a_cache_that_a_script_shares_and_that_is_cut_short(folder, python):
    cache = folder / "cache"

    def run(code, arguments=(), **variables):
        done = python(folder, code, arguments, JAX_COMPILATION_CACHE_DIR=cache, **variables)
        assert (done.returncode, done.stderr) == (0, "")
        return {path: path.read_bytes() for path in cache.glob("*-cache")}

    script = "import jax; jax.jit(lambda x: x + {})(1.0)"
    eager = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    theirs = run(script.format(1), **eager)
    both = run(COMMAND, FIT)
    ours = sorted(both.keys() - theirs.keys())
    assert theirs and len(ours) > 3
    for path, length in zip(ours[::2], [0, *[40] * len(ours)], strict=False):
        path.write_bytes(both[path][:length])
    mended = run(COMMAND, FIT)
    assert mended.keys() == both.keys()
    assert all(len(mended[path]) > 40 for path in ours[::2])
    assert all(mended[path] == both[path] for path in [*theirs, *ours[1::2]])
    assert run(COMMAND, FIT) == mended
    limited = run(script.format(2), JAX_COMPILATION_CACHE_MAX_SIZE=str(2**30), **eager)
    assert len(limited) == len(mended) + 1


def test_a_cache_that_cannot_be_made_costs_only_time(folder, python):
    done = python(folder, COMMAND, FIT, XDG_CACHE_HOME=folder / "table.csv")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "code",
    [
        "import jaxdrop.training.train, jaxdrop as jd; assert callable(jd.train)",
        "import jaxdrop as jd; assert {'train', 'plots'} < {*dir(jd)} and not hasattr(jd, 'other')",
        "from jaxdrop.storage import load; load('state')",
        "from jaxdrop.metrics import ece",
        "import jax, jaxdrop as jd\n"
        "with jax.checking_leaks(): jax.jit(lambda k: jd.stratified_keys(k, 2))(jax.random.key(0))",
    ],
)
def test_names_are_imported_on_first_use(code, folder, python):
    (folder / "state").write_bytes((ROOT / "tests/files/version-1.jaxdrop").read_bytes())
    done = python(folder, code)
    assert (done.returncode, done.stderr) == (0, "")
