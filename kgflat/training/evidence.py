"""Fits the parts of the evidence, before the network is trained on top of it."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from kgflat.evidence.embedding import Embedding
from kgflat.evidence.reader import Reader
from kgflat.graph.queries import examples_of
from kgflat.models.devices import multiplies_bf16
from kgflat.training.supervisor import SupervisedStage

READER_BATCH = 64
EMBEDDING_BATCH = 2048
_EMBEDDING_RATE = 0.1
# The share of the facts that a round leaves out, for each pass and at most.
_THINNING_PER_PASS, _MOST_THINNING = 0.025, 0.2
_ROUNDS_PER_PASS = 50
_MOST_REPEATS = 4  # of a disguised example in one pass, on average
_REPEATING = 1.25  # passes, past which the reader could learn by heart
_COMMON_ENOUGH = 50  # facts, from which on every relation is drawn equally often to be disguised


def reader_steps(facts: int, temporal: bool) -> int:
    """One pass, or two where times must be learned too; more over a small graph, and less over a huge one."""
    one_pass = _one_pass(facts)
    return min(max((1 + temporal) * one_pass, 1200), 10 * one_pass, 10_000)


def embedding_steps(facts: int) -> int:
    """Twenty passes, and more over a small graph."""
    one_pass = _one_pass(facts, EMBEDDING_BATCH)
    return min(max(20 * one_pass, 600), 100 * one_pass, 10_000)


def fit_reader(reader: Reader, facts: np.ndarray, stage: SupervisedStage) -> None:
    """Train on distinct facts. Two precautions keep repeated passes from teaching the answers by heart."""
    whole_graph = reader.edges
    passes = stage.steps / _one_pass(len(facts))
    thinning = min(_THINNING_PER_PASS * passes, _MOST_THINNING) if passes > _REPEATING else 0.0
    if thinning and reader.likeness is not None:
        reader.likeness.freeze_tower()
    optimizer = torch.optim.AdamW(reader.parameter_groups(), betas=(0.9, 0.99), fused=True)

    def losses() -> Iterator[Tensor]:
        batches = _reader_batches(reader, facts, thinning, stage.seed)
        for rows, disguised in islice(batches, stage.first_step, None):
            own, weight = stage.share(len(rows))
            yield weight * reader.loss(rows[own, :3], rows[own, 3], disguised[own])

    try:
        stage.run(optimizer, losses(), clip=True)
    finally:
        reader.edges = whole_graph


def fit_embedding(embedding: Embedding, facts: np.ndarray, stage: SupervisedStage) -> None:
    device = embedding.entities.device
    examples = torch.as_tensor(examples_of(facts), device=device)

    def batches() -> Iterator[Tensor]:
        random = torch.Generator().manual_seed(stage.seed)
        while True:
            yield from torch.randperm(len(examples), generator=random).split(EMBEDDING_BATCH)

    def losses() -> Iterator[Tensor]:
        for index in islice(batches(), stage.first_step, None):
            own, weight = stage.share(len(index))
            rows = examples[index[own]]
            with torch.autocast(device.type, torch.bfloat16, enabled=multiplies_bf16(device)):
                loss = embedding.loss(rows[:, :3], rows[:, 3])
            yield weight * loss

    fused = device.type == "cpu" and not embedding.sparse
    with torch.sparse.check_sparse_tensor_invariants(enable=False):  # left unsaid, torch warns
        stage.run(
            torch.optim.Adagrad(embedding.parameters(), _EMBEDDING_RATE, fused=fused), losses(), clip=False
        )


def _one_pass(facts: int, batch: int = READER_BATCH) -> int:
    return math.ceil(2 * facts / batch)


def _reader_batches(
    reader: Reader, facts: np.ndarray, thinning: float, seed: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Shuffled examples `[batch, 4]`, and which of them pose as examples of a relation without facts.

    A reader that knows each entity's counts spots the hidden answer as the one whose count is short. That
    fails on held-out facts, so each round leaves out another `thinning` share of the graph.
    """
    edges, random = reader.edges, np.random.default_rng(seed)
    round_steps = math.ceil(_one_pass(len(facts)) / _ROUNDS_PER_PASS)
    while True:
        kept = facts
        if thinning:
            kept = random.permutation(facts)[int(thinning * len(facts)) :]
            reader.edges = edges.of_other_facts(kept)
        order = random.permutation(2 * len(kept))[: READER_BATCH * round_steps if thinning else None]
        examples = examples_of(kept).take(order, axis=0)
        disguised = random.random(len(examples)) < reader.disguise_rate
        examples[disguised] = _evenly_by_relation(kept, int(disguised.sum()), random)
        rows, flags = (torch.as_tensor(array, device=edges.target.device) for array in (examples, disguised))
        for start in range(0, len(rows), READER_BATCH):
            yield rows[start : start + READER_BATCH], flags[start : start + READER_BATCH]


def _evenly_by_relation(facts: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Examples to disguise. A new relation is no likelier to resemble a common relation than a rare one."""
    sizes, common = np.bincount(facts[:, 1]), _COMMON_ENOUGH
    # Rare relations yield as far as it takes for none of their examples to be learned by heart.
    while 2 * _MOST_REPEATS * sizes.clip(max=common).sum() < count:
        common *= 2
    chances = 1 / sizes[facts[:, 1]].clip(common)
    chosen = examples_of(random.choice(facts, count, p=chances / chances.sum()))
    return random.permutation(chosen)[:count]
