"""Changes to a query's input that leave its meaning alone."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from kgflat.models.editable import EditablePredictor
from kgflat.text import Wording

_DROPPED_SHARE = 0.2


def _drop(wording: Wording, random: np.random.Generator) -> Wording:
    words = wording.description.split()
    kept = np.sort(random.permutation(len(words))[max(1, round(_DROPPED_SHARE * len(words))) :])
    return wording._replace(description=" ".join(words[index] for index in kept))


def _reorder(wording: Wording, random: np.random.Generator) -> Wording:
    words = wording.description.split()
    cut = random.integers(1, max(2, len(words)))
    return wording._replace(description=" ".join(words[cut:] + words[:cut]))


def other_cases(wording: Wording) -> list[Wording]:
    name = wording.name
    return [
        wording._replace(name=other) for other in sorted({name.lower(), name.upper(), name.title()} - {name})
    ]


def _case(wording: Wording, random: np.random.Generator) -> Wording:
    others = other_cases(wording) or [wording]
    return others[random.integers(len(others))]


def _spacing(wording: Wording, random: np.random.Generator) -> Wording:
    """Closes one of the name's spaces, or opens one in a name that has none."""
    name = wording.name
    if spaces := [place for place, character in enumerate(name) if character == " "]:
        place = random.choice(spaces)
        return wording._replace(name=name[:place] + name[place + 1 :])
    return wording._replace(name=f"{name[: len(name) // 2]} {name[len(name) // 2 :]}")


KINDS: dict[str, Callable[[Wording, np.random.Generator], Wording]] = {
    "drop": _drop,
    "reorder": _reorder,
    "case": _case,
    "spacing": _spacing,
}
HELD_OUT_KIND = "spacing"  # no editor is trained on it
TRAINING_KINDS = tuple(kind for kind in KINDS if kind != HELD_OUT_KIND)


def reword(
    model: EditablePredictor, entities: Sequence[int], kinds: Sequence[str], random: np.random.Generator
) -> dict[int, tuple[str, Wording]]:
    """For each entity, a kind and a new wording, drawn among the kinds that change the input tokens."""
    found = {}
    for entity, wording in zip(entities, model.wordings(entities), strict=True):
        options = [(str(kind), KINDS[kind](wording, random)) for kind in random.permutation(kinds)]
        usual, *inputs = model.input_vectors([wording, *(other for _, other in options)])
        changed = [
            option for option, read in zip(options, inputs, strict=True) if not torch.equal(read, usual)
        ]
        if changed:
            found[entity] = changed[0]
    return found
