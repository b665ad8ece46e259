"""What the evidence brings to a seq2seq predictor's distribution, and the shares that are fixed beside it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from kgflat.evidence.model import Evidence, Verdict
from kgflat.models.editable import NEWCOMER_SHARE
from kgflat.models.predictor import NEW_ANSWERS_WEIGHT
from kgflat.search import ListedSubtotals, Subtotals, Trie
from kgflat.sizes import is_large

NO_MASS = 1e-30


class Prior(NamedTuple):
    """What the evidence brings to a batch. A row is a query or, in training, one of its examples."""

    mass_below: Subtotals | ListedSubtotals  # none of it is on known answers
    network_weight: Tensor  # []
    known: Tensor | None  # [rows, entities]: the answers for which a share is reserved; none in training


def read_evidence(evidence: Evidence, queries: Tensor, entities: int, is_grown: bool) -> Verdict:
    """`is_grown` says that edits have added entities or relations."""
    with _exactly(queries.device):
        return evidence.in_grown_graph(queries, entities) if is_grown else evidence(queries)


def hidden_mass(
    evidence: Evidence, trie: Trie, queries: Tensor, query: Tensor, answers: Tensor, training: bool
) -> Subtotals | ListedSubtotals:
    """A row for each pair of a query's index and an answer, as on a graph without that fact."""
    with _exactly(queries.device):
        # The evidence is weak for a relation without facts, and the network must practise that too.
        rate = evidence.reader.disguise_rate if training else 0.0
        disguised = torch.rand(len(queries), device=queries.device) < rate
        examples = queries[query], answers, disguised[query]
        if is_large(evidence.reader.edges.entities):
            return ListedSubtotals(trie, *evidence.shortlist(*examples))
        return Subtotals(trie, evidence(*examples).mass)


def evidence_scores(verdict: Verdict, newcomers: int) -> Tensor:
    """What a `Scorer` gives every entity, `[queries, entities]`, where no network or offset has a say.

    The masses along a path then cancel, so no trie is needed.
    """
    (mass, known), trained = verdict, verdict.mass.shape[1] - newcomers
    log_share, log_new = (share[:, None] for share in log_shares(known))
    scores = mass.log().add_(log_new - mass.sum(1, keepdim=True).clamp_min(NO_MASS).log())
    scores[:, trained:] = log_new + log_newcomer_share(trained)
    return torch.where(known, log_share, scores, out=scores)


def log_shares(known: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probability of each known answer of a query, and of its new answers together, `[queries]`."""
    count = known.sum(1, dtype=torch.int32)
    new = NEW_ANSWERS_WEIGHT * (count < known.shape[1])
    return -(count + new).log(), (new / (count + new)).log()


def log_newcomer_share(trained_entities: int) -> float:
    return math.log(NEWCOMER_SHARE / trained_entities)


@contextmanager
def _exactly(device: torch.device) -> Iterator[None]:
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield
