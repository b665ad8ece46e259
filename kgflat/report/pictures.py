"""Small charts as inline SVG. Users' names stay out of them, in the tables and captions of the page."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kgflat.report.stored import Curves

MODEL, EVIDENCE = "#1f6fb2", "#d9822b"
_CURVES = MODEL, "#2a9d6f", "#6b7280"
_INCHES = 4.0, 2.6  # about a phone's width, so that the text is never shrunk
_SMOOTHED_POINTS, _MOST_POINTS, _SHORTEST_STRETCH = 30, 1000, 4
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "kgflat",  # the same run gives the same file
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
}


def losses(curves: Curves, labels: Mapping[str, str]) -> Markup:
    """Noisy metrics of training, each with its mean over stretches of steps."""
    with _chart("Step") as axes:
        for (metric, label), colour in zip(labels.items(), _CURVES, strict=False):
            if metric in curves:
                points = np.array(list(curves[metric].items()))
                axes.plot(*_means(points, _MOST_POINTS).T, color=colour, alpha=0.3, linewidth=0.8)
                stretches = min(_SMOOTHED_POINTS, -(-len(points) // _SHORTEST_STRETCH))
                axes.plot(*_means(points, stretches).T, ".-", color=colour, markersize=3, label=label)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        return _svg(axes)


def validation(curves: Curves, kept_step: int | None) -> Markup:
    with _chart("Step") as axes:
        labels = {"val/mrr": "MRR", "val/hits@1": "Hits@1", "val/hits@10": "Hits@10"}
        for (metric, label), colour in zip(labels.items(), _CURVES, strict=True):
            if metric in curves:
                axes.plot(*zip(*curves[metric].items(), strict=True), ".-", color=colour, label=label)
        if kept_step is not None:
            axes.axvline(kept_step, color="black", linestyle=":", linewidth=1, label="Kept")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        return _svg(axes)


def by_degree(model: Mapping[str, Any], evidence: Mapping[str, Any] | None) -> Markup:
    """The MRR of each class of degree, from the groups of two ranking reports."""
    sides = [("Model", model, MODEL), *([("Evidence alone", evidence, EVIDENCE)] if evidence else [])]
    with _chart("Training facts of the entity") as axes:
        width = 0.8 / len(sides)
        for side, (label, groups, colour) in enumerate(sides):
            places = np.arange(len(groups)) + width * (side - (len(sides) - 1) / 2)
            errors = [figures.get("mrr_se") or np.nan for figures in groups.values()]
            heights = [figures["mrr"] for figures in groups.values()]
            axes.bar(
                places, heights, width, yerr=errors, color=colour, label=label, error_kw={"linewidth": 0.8}
            )
        axes.set_xticks(range(len(model)), list(model), fontsize=7)
        axes.set(ylim=(0, 1), ylabel="MRR")
        return _svg(axes)


def _means(points: np.ndarray, count: int) -> np.ndarray:
    return np.array([part.mean(0) for part in np.array_split(points, min(count, len(points)))])


@contextmanager
def _chart(x_label: str) -> Iterator[Axes]:
    # Without pyplot no window opens, and the caller's own style is left as it was.
    with matplotlib.style.context(["default", _STYLE]):
        axes = Figure(_INCHES, layout="constrained").subplots()
        axes.set_xlabel(x_label)
        axes.grid(axis="y")
        yield axes


def _svg(axes: Axes) -> Markup:
    figure, text = axes.get_figure(root=True), io.StringIO()
    assert figure is not None
    figure.legend(loc="outside upper center", ncols=4, columnspacing=1.2, handlelength=1.5)
    figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])
