"""The case picture of KGEditor's paper: a query among its candidates, before and after an edit.

The paper projects hidden states, which neither the evidence nor an edit's offsets ever touch. So distance
from the query is the model's own minus log-probability, and a candidate's direction only groups alike ones.
"""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from kgeditor.nearby import facts_about
from kgflat.graph import Graph
from kgflat.graph.queries import examples_of
from kgflat.tables import printable
lazy from kgeditor.comparison import Comparison

_DECADES = 5  # whatever is less probable lies on the rim
_HUB = 0.8  # the radius of certainty, in decades, which leaves room for the query
_LABEL_WIDTH = 12
_COLOURS = {True: "#047857", False: "#b91c1c", None: "#475569"}  # added, removed, any other


def draw(comparison: Comparison, sides: Sequence[str] = ("before", "after")) -> Figure:
    """One panel for each side. The figure is unknown to pyplot."""
    figure = Figure(figsize=(5 * len(sides), 4.3), facecolor="white")
    names = {each.entity: each.name for each in (*comparison.before, *comparison.after)}
    uses = Counter(names.values())
    entities = _alike_together(comparison.graph, list(names))
    angles = np.linspace(0, 2 * np.pi, len(entities), endpoint=False)
    colours = [_COLOURS[comparison.edited.get(entity)] for entity in entities]
    radii = {}
    for side in ("before", "after"):
        scores = {each.entity: each.score for each in getattr(comparison, side)}
        radii[side] = [radius(scores.get(entity, -math.inf)) for entity in entities]

    for place, side in enumerate(sides):
        box = ((place + 0.24) / len(sides), 0.12, 0.52 / len(sides), 0.72)
        axes: Any = figure.add_axes(box, projection="polar", facecolor="white")
        _draw_rings(axes, angles)
        axes.set_title(side.capitalize(), pad=40, fontweight="bold", color="#0f172a")
        axes.scatter([0], [0], marker="*", s=200, color="#4f46e5", zorder=3, label="query")
        axes.scatter(angles, radii[side], s=55, c=colours, zorder=4, clip_on=False, label="candidates")
        for entity, angle, colour, old, new in zip(entities, angles, colours, *radii.values(), strict=True):
            # A namesake goes by its id.
            _label(axes, names[entity] if uses[names[entity]] == 1 else entity, angle, colour)
            if side == "after" and abs(new - old) > 0.8:
                arrow = {"arrowstyle": "->", "color": colour, "shrinkA": 0, "shrinkB": 5}
                axes.annotate("", (angle, new), (angle, old), arrowprops=arrow, annotation_clip=False)
    legend = "★ the query; nearer is likelier.   Green: added.   Red: removed."
    figure.text(0.5, 0.015, legend, ha="center", fontsize=9, color=_COLOURS[None])
    return figure


def radius(log_probability: float) -> float:
    return _HUB + min(_DECADES, -log_probability / math.log(10))


def _draw_rings(axes: Any, angles: np.ndarray) -> None:
    axes.set_ylim(0, _HUB + _DECADES)
    axes.set_xticks(angles, [""] * len(angles))
    # The inner rings have no room for a label.
    rings = [f"{100 / 10**decade:g}%" * (decade > 1) for decade in range(_DECADES)]
    axes.set_yticks(_HUB + np.arange(_DECADES), rings, fontsize=8, color="#64748b", ha="center")
    axes.set_rlabel_position(90 + 180 / len(angles) - 90 % (360 / len(angles)))  # between two spokes
    axes.grid(True, color="#e2e8f0")
    axes.spines["polar"].set_color("#cbd5e1")


def _label(axes: Any, name: str, angle: float, colour: str) -> None:
    text = textwrap.fill(printable(name), _LABEL_WIDTH, max_lines=3, placeholder="…")
    across = "center" if abs(math.cos(angle)) < 0.1 else "left" if math.cos(angle) > 0 else "right"
    style = {"color": colour, "fontsize": 9, "fontweight": "normal" if colour == _COLOURS[None] else "bold"}
    out = _HUB + _DECADES + 0.4 + 0.8 * math.sin(angle) ** 8  # at the top and bottom, labels need more room
    axes.text(angle, out, text, ha=across, va="center", parse_math=False, usetex=False, **style)


def _alike_together(graph: Graph, entities: list[str]) -> list[str]:
    """Each is followed by the remaining one that shares most of its (relation, neighbour) pairs."""
    indices = [graph.entity_index(entity) for entity in entities]
    edges = examples_of(facts_about(graph, indices))
    pairs = {
        entity: set(map(tuple, edges[edges[:, 0] == index][:, 1::2].tolist()))
        for entity, index in zip(entities, indices, strict=True)
    }
    order, left = entities[:1], entities[1:]
    while left:
        last = pairs[order[-1]]
        shares = [len(last & pairs[other]) / max(1, len(last | pairs[other])) for other in left]
        order.append(left.pop(int(np.argmax(shares))))
    return order
