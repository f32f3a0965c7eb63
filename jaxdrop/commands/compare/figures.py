"""The command's figures."""

import io

import numpy as np

import jaxdrop as jd
from jaxdrop.analysis import Report
from jaxdrop.commands.compare.story import SHOWN, Curves
from jaxdrop.data import Dataset


def draw(curves: Curves, reports: dict[str, Report], data: Dataset) -> dict[str, bytes]:
    """Return the content of each PNG file, by its name."""
    from matplotlib.figure import Figure  # This needs no display, and is slow to import.

    def png(figure: Figure) -> bytes:
        file = io.BytesIO()
        figure.savefig(file, format="png", dpi=120)
        return file.getvalue()

    figure = Figure((11, 4), layout="constrained")
    for ax, label in zip(figure.subplots(1, 2), curves["dropout"], strict=True):
        runs = {name: curve[label] for name, curve in curves.items()}
        jd.plots.learning_curves(runs, label=label, ax=ax)
        # The first epochs would flatten the difference that the figure is there to show.
        highest = 3 * max(np.mean(each, 0)[-1] for each in runs.values())
        ax.set_ylim(0, min(highest or np.inf, ax.get_ylim()[1]))
    images = {"training.png": png(figure)}

    figure = Figure((11, 4), layout="constrained")
    for ax, (name, report) in zip(figure.subplots(1, 2), reports.items(), strict=True):
        report.plot(ax=ax).set_title(name.replace("_", " "))
    images["convergence.png"] = png(figure)

    if data.image_shape is not None:
        figure, e = Figure((7, 3.9), layout="constrained"), reports["deep"].ensembles["sampled"]
        shown = data.test.x, e.arithmetic, e.entropy, data.test.y, SHOWN
        ax = jd.plots.least_certain(*shown, class_names=data.classes, ax=figure.subplots())
        ax.set_title("Highest entropy under the ensemble (red: wrong)")
        images["least_certain.png"] = png(figure)
    return images
