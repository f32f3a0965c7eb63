"""Timing side by side, and tables of the results."""

import resource
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np


class Time(NamedTuple):
    first: float  # seconds, compiling included
    later: float  # the median of the calls after it


def once(function: Callable[[], Any]) -> float:
    import jax  # A process that times only a peer must not hold JAX in its memory.

    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def race(functions: Mapping[str, Callable[[], Any]], rounds: int = 3) -> dict[str, Time]:
    """Time the functions in turns, so that a slow spell of the machine falls on all alike."""
    first = {name: once(function) for name, function in functions.items()}
    later: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            if sum(later[name]) > 4:  # a long time needs no repeats
                continue
            turn = [once(function)]
            while sum(turn) < 0.03:
                turn.append(once(function))
            later[name].append(float(np.median(turn)))
    return {name: Time(first[name], float(np.median(later[name]))) for name in functions}


def peak_bytes() -> int:
    """Return the most memory that this process has held. Linux counts it in kB, macOS in bytes."""
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def seconds(value: float) -> str:
    return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"


def print_table(header: list[str], rows: Iterable[Iterable[Any]]) -> None:
    """Print Markdown, each row as soon as it is measured."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def print_race(work: str, times: Mapping[str, Time]) -> None:
    """The first entry is ours."""
    ours = next(iter(times.values())).later
    print_table(
        [work, "first call", "later calls", "relative"],
        (
            [name, seconds(t.first), seconds(t.later), f"{t.later / ours:.1f}x"]
            for name, t in times.items()
        ),
    )
