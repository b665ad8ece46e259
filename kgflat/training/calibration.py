"""Tunes four numbers on validation facts: the weights of the evidence's three terms, and the network's.

They maximise the likelihood, which is far steadier on a small sample than the MRR, and needs no filtering.
"""

import torch
from torch import Tensor

from kgflat.evidence.model import UNTUNED_WEIGHTS, Evidence
from kgflat.graph.queries import Examples
from kgflat.models import Seq2SeqPredictor
from kgflat.processes import ALONE, Team

_CONTENDERS = 100  # for each query and each of three rankings
# How far from the untuned ones the weights are expected to lie, which keeps them there on a tiny sample.
_PRIOR_SPREAD = (0.5, 0.5, 3.0)
_TRUSTS = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0)
# Where validation cannot tell. A network that knows its training facts by heart harms at full weight.
UNCHECKED_TRUST = 0.15
_LEAST_EXAMPLES = 30  # for a standard error to mean something
_STANDARD_ERRORS = 2  # by which the network must beat the evidence alone
_BATCH = 32
_MOST_CELLS = 2**23  # of a [queries, entities] array


def calibrate_evidence(evidence: Evidence, validation: Examples, team: Team = ALONE) -> None:
    """Weigh the terms so that each validation answer is likeliest among the best candidates of its query."""
    with torch.no_grad():
        batches = _batches(validation, evidence.reader.edges.entities)
        parts = team.map(lambda batch: _contenders(evidence, batch), batches)
    terms, eligible, is_answer = (
        torch.cat(part).to(evidence.weights.device) for part in zip(*parts, strict=True)
    )
    usual = terms.new_tensor(UNTUNED_WEIGHTS)
    weights = usual.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([weights], max_iter=30, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        log_probs = (terms @ weights).masked_fill(~eligible, -torch.inf).log_softmax(1)
        surprise = ((weights - usual) / usual.new_tensor(_PRIOR_SPREAD)).square().sum() / 2
        total = (surprise - log_probs[is_answer].sum()) / len(validation)
        total.backward()
        return total

    optimizer.step(loss)
    evidence.weights.copy_(weights.detach())


def _batches(validation: Examples, entities: int) -> list[Examples]:
    return list(validation.batches(max(1, min(_BATCH, _MOST_CELLS // entities))))


def _contenders(evidence: Evidence, batch: Examples) -> tuple[Tensor, Tensor, Tensor]:
    """Their terms `[examples, contenders, terms]`, and masks of the eligible ones and of the answers.

    An example whose answer is no contender is left out, as it would be far past any rank that matters.
    """
    device = evidence.weights.device
    terms, known = evidence.terms(torch.as_tensor(batch.queries, device=device))
    reader, embedding, linked = terms
    rankings = [reader, embedding, reader - 1e3 * linked]
    k = min(_CONTENDERS, known.shape[1])
    entities = torch.cat([scores.masked_fill(known, -1e9).topk(k).indices for scores in rankings], dim=1)
    entities = entities.sort().values
    eligible = ~known.gather(1, entities) & (entities.diff(prepend=entities[:, :1] - 1) > 0)
    terms = terms.gather(2, entities.expand(len(terms), -1, -1)).permute(1, 2, 0)
    query, answers = (torch.as_tensor(array, device=device) for array in (batch.owners, batch.answers))
    is_answer = eligible[query] & (entities[query] == answers[:, None])
    usable = is_answer.any(1)
    return terms[query[usable]].cpu(), eligible[query[usable]].cpu(), is_answer[usable].cpu()


def calibrate_network(predictor: Seq2SeqPredictor, validation: Examples, team: Team = ALONE) -> None:
    """Set how much of its trained weight the network keeps: none, unless it surely helps."""
    if len(validation) < _LEAST_EXAMPLES:
        return
    trusts = torch.tensor(_TRUSTS, device=predictor.device)
    with predictor.answering():
        batches = _batches(validation, len(predictor.graph.entities))
        parts = team.map(lambda batch: predictor.log_probs_by_trust(batch, trusts).cpu(), batches)
    log_probs = torch.cat(parts, dim=1)  # [trusts, examples]
    gains = log_probs - log_probs[0]
    error = gains.std(1) / len(validation) ** 0.5
    sure = gains.mean(1) > _STANDARD_ERRORS * error
    predictor.trust.copy_(trusts[int((gains.mean(1) * sure).argmax())])
