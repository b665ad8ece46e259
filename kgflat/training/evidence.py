"""Fits the evidence, before the network is trained on top of it."""

import itertools
import math
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from kgflat.evidence import Evidence
from kgflat.graph.queries import distinct, examples_of
from kgflat.training.callbacks import BAR_FORMAT

BATCH_SIZE = 64
_WARMUP_STEPS = 10
_THINNING = 0.2  # the share of the facts that a round leaves out
_ROUNDS_PER_PASS = 50


def default_steps(facts: int) -> int:
    """One pass over the examples, but several over a small graph and only part of a very large one."""
    one_pass = math.ceil(2 * facts / BATCH_SIZE)
    return min(max(one_pass, 1200), 10 * one_pass, 10_000)


def fit_evidence(evidence: Evidence, facts: np.ndarray, steps: int, seconds: float, progress: bool) -> None:
    """Train for so many steps or seconds, whichever ends first, with a rate that falls to zero by then."""
    optimizer = torch.optim.Adam(evidence.parameter_groups(), betas=(0.9, 0.99), fused=True)
    peaks = [group["lr"] for group in optimizer.param_groups]
    started, whole_graph = time.monotonic(), evidence.edges
    batches = itertools.islice(_batches(evidence, distinct(facts), steps), steps)
    with tqdm(desc="Evidence", total=1.0, bar_format=BAR_FORMAT, mininterval=1, disable=not progress) as bar:
        for step, batch in enumerate(batches):
            spent = max(step / steps, (time.monotonic() - started) / seconds if seconds > 0 else 1)
            if spent >= 1:
                break
            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                group["lr"] = peak * min(1, (step + 1) / _WARMUP_STEPS) * (1 - spent)
            loss = evidence.loss(batch[:, :3], batch[:, 3])
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(evidence.parameters(), 1.0)
            optimizer.step()
            bar.set_postfix(step=step + 1, loss=loss.item(), refresh=False)
            bar.update(spent - bar.n)
        bar.update(1 - bar.n)
    optimizer.zero_grad()
    evidence.edges = whole_graph


def _batches(evidence: Evidence, facts: np.ndarray, steps: int) -> Iterator[Tensor]:
    """Shuffled examples, `[batch, 4]`.

    Over several passes the model learns each entity's counts by heart, and spots the hidden answer as the one
    whose count is short. That fails on held-out facts, so each round then sees another part of the graph.
    """
    edges, random = evidence.edges, np.random.default_rng(torch.initial_seed())
    one_pass = math.ceil(2 * len(facts) / BATCH_SIZE)
    thinned = steps > one_pass
    while True:
        kept = facts
        if thinned:
            kept = random.permutation(facts)[int(_THINNING * len(facts)) :]
            evidence.edges = edges.of_other_facts(kept)
        examples = torch.as_tensor(random.permutation(examples_of(kept)), device=edges.target.device)
        yield from examples.split(BATCH_SIZE)[: math.ceil(one_pass / _ROUNDS_PER_PASS) if thinned else None]
