"""What the base model is to be trained on, and the edits that may come of it."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from kgeditor.building.recipes import Recipe
from kgflat.errors import KGFlatError
from kgflat.graph import SPLITS, Graph
from kgflat.graph.edits import as_edits, old_facts
from kgflat.graph.graph import Facts
from kgflat.graph.queries import AnswerIndex, among, distinct, examples_of, facts_of, firsts, without
from kgflat.models import LinkPredictor
from kgflat.ranking import best_answers, rank_examples

_USUAL_EDITS = (1000, 500, 500)
_FACTS_PER_EDIT = 20  # at least, by default
_VALIDATION_FACTS = 500
_UNSEEN_SHARE = 0.1
# What the scout never sees, and may therefore find hard: so many facts for each edit, up to this share.
_POOL_PER_EDIT, _MOST_POOL = 10, 0.25
_CHUNK = 2048


class Plan(NamedTuple):
    graph: Graph
    candidates: np.ndarray  # [edits, 5], in random order
    withheld: Facts


def wanted_edits(graph: Graph, recipe: Recipe) -> tuple[int, ...]:
    share = min(1, len(graph.train) / _FACTS_PER_EDIT / sum(_USUAL_EDITS))
    return recipe.edits or tuple(math.ceil(share * count) for count in _USUAL_EDITS)


def hardness_cap(graph: Graph, recipe: Recipe) -> int:
    return max(1, min(recipe.rank_cap, len(graph.entities) // 4))


def pretraining_graph(graph: Graph, recipe: Recipe) -> Graph:
    """The facts from which a base model's are taken."""
    if recipe.all_splits:
        facts = distinct(np.concatenate([graph.split(name) for name in SPLITS]))
        return replace(graph, train=facts, valid=facts[:0], test=facts[:0])
    valid = without(graph.valid, np.concatenate([graph.train, graph.test]))
    return replace(graph, train=distinct(graph.train), valid=valid)


def corrupt(
    graph: Graph, recipe: Recipe, random: np.random.Generator, train_scout: Callable[[Graph], LinkPredictor]
) -> Plan:
    """Replace hard facts by wrong ones.

    Every model knows its own training facts, so a first model, the scout, is trained without a pool of them.
    Where it finds one hard, its best false answer becomes the wrong one.
    """
    graph = _with_validation(graph, random)
    wanted = math.ceil(recipe.surplus * sum(wanted_edits(graph, recipe)))
    size = min(_POOL_PER_EDIT * wanted, int(_MOST_POOL * len(graph.train)))
    pool, others = np.split(random.permutation(graph.train), [size])
    scout = train_scout(replace(graph, train=others))
    true = AnswerIndex(np.concatenate([graph.split(name) for name in SPLITS]), len(graph.entities))
    rows = random.permutation(examples_of(pool))
    # The evidence ranks nearly as well without the network, and ten times as fast.
    with scout.evidence_alone() if scout.has_evidence else nullcontext():
        rows = first_that(
            wanted, rows, is_hard(scout, true, hardness_cap(graph, recipe)), "Finding hard facts"
        )
        if len(rows) < (sum(recipe.edits) if recipe.edits else 1):
            raise KGFlatError(f"only {len(rows)} facts are hard; ask for fewer edits, or lower rank_cap")
        wrong = best_answers(scout, rows[:, :3], true, k=2)
    wrong = np.where(wrong[:, 0] == rows[:, 0], wrong[:, 1], wrong[:, 0])  # a loop is no likely mistake
    edits = np.column_stack([rows, wrong])[wrong >= 0]
    edits = edits[firsts(facts_of(edits[:, [0, 1, 2, 4]]))]
    withheld = facts_of(edits)
    train = distinct(np.concatenate([without(graph.train, withheld), old_facts(edits)]))
    return Plan(replace(graph, train=train), edits, withheld)


def hold_out_entities(graph: Graph, recipe: Recipe, random: np.random.Generator) -> Plan:
    """Take out every fact of some entities. Those that join one of them to a trained entity may be edits."""
    turn = random.permutation(len(graph.entities))
    leaves_at = turn[graph.train[:, [0, 2]]].min(1)  # [facts]: the turn of whichever entity goes first
    count = math.ceil(_UNSEEN_SHARE * len(turn))
    if recipe.pretraining_facts is not None:
        if recipe.pretraining_facts >= len(graph.train):
            raise KGFlatError(f"pretraining_facts must be fewer than the graph's {len(graph.train):,} facts")
        count = np.sort(leaves_at)[-recipe.pretraining_facts]
    unseen = turn < count
    # The last entity rarely takes just enough facts with it, so a few others go too.
    kept = distinct(random.permutation(graph.train[leaves_at >= count])[: recipe.pretraining_facts])
    valid = graph.valid[~unseen[graph.valid[:, [0, 2]]].any(1)]
    withheld = without(np.concatenate([graph.train, graph.valid]), np.concatenate([kept, valid]))
    base = _with_validation(replace(graph, train=kept, valid=valid), random)
    trained = np.isin(withheld[:, [0, 2]], base.train[:, [0, 2]]).any(1)
    usable = withheld[unseen[withheld[:, [0, 2]]].any(1) & trained]
    rows = random.permutation(examples_of(usable))
    return Plan(base, as_edits(rows), withheld)


def is_hard(model: LinkPredictor, true: AnswerIndex, cap: int) -> Callable[[np.ndarray], np.ndarray]:
    return lambda rows: rank_examples(model, rows[:, :4], true, cap).numpy() > cap


def first_that(
    count: int, rows: np.ndarray, passes: Callable[[np.ndarray], np.ndarray], title: str
) -> np.ndarray:
    """The first `count` examples that pass, no two with the same query or fact; fewer if they run out."""
    found = rows[:0]
    with tqdm(desc=title, total=count, leave=False) as bar:
        while len(found) < count and len(rows):
            chunk, rows = np.split(rows, [min(_CHUNK, 4 * (count - len(found)))])
            chunk = chunk[~among(chunk[:, :3], found[:, :3])]
            if len(chunk):
                found = np.concatenate([found, chunk[passes(chunk)]])
                found = found[firsts(found[:, :3])]
                found = found[firsts(facts_of(found))][:count]
                bar.update(len(found) - bar.n)
    return found


def _with_validation(graph: Graph, random: np.random.Generator) -> Graph:
    """The base model is tuned and checked on facts that it was not trained on."""
    if len(graph.valid):
        return graph
    valid, train = np.split(random.permutation(graph.train), [min(_VALIDATION_FACTS, len(graph.train) // 10)])
    if not len(valid):
        raise KGFlatError(f"the graph {graph.name!r} is too small for an edit set")
    return replace(graph, train=distinct(train), valid=valid)
