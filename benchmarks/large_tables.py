"""How a regressor's time and memory grow with rows and with columns, each in a fresh process."""

import subprocess
import sys

from sklearn.datasets import make_friedman1
from timing import once, peak_bytes, print_table, seconds

from jaxdrop.estimators import DropoutRegressor

SIZES = ((1000, 10), (100_000, 10), (1_000_000, 10), (1000, 200), (1000, 2000))


def measure(rows: int, columns: int) -> list[str]:
    x, y = make_friedman1(rows, columns, noise=1.0, random_state=0)
    model = DropoutRegressor()
    times = once(lambda: model.fit(x, y)), once(lambda: model.predict_all(x))
    return [f"{rows:,}", f"{columns:,}", *map(seconds, times), f"{peak_bytes() / 1e9:.1f} GB"]


def in_fresh_process(rows: int, columns: int) -> list[str]:
    command = [sys.executable, __file__, str(rows), str(columns)]
    return subprocess.check_output(command, text=True).splitlines()


if __name__ == "__main__":
    if sys.argv[1:]:
        print(*measure(*map(int, sys.argv[1:])), sep="\n")
    else:
        header = ["rows", "columns", "fit", "predict them all", "peak memory"]
        print_table(header, (in_fresh_process(*size) for size in SIZES))
