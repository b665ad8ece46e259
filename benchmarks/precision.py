"""What bf16, int8 and torch.compile do to the speed and the MRR of ranking, with the network switched on.

python benchmarks/accuracy.py wn18rr fb15k-237-network && python benchmarks/precision.py [RUN ...]
"""

from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import torch
from measure import chosen, print_header, print_row, timed
from torch._dynamo.utils import counters
from torch.nn import functional as F
from workloads import network_on, usable_precisions

import kgflat
from kgflat import matmul

RUNS, QUERIES = ("wn18rr", "fb15k-237-network"), 2000


@contextmanager
def compiled(model, whole_layers):
    """Either the norms, around our own products; or the feed-forward layers, with the compiler's."""
    if whole_layers:
        # The compiler cannot follow `matmul.linear`, so these layers get torch's own.
        parts = list(model.ffn_sites().values())
        for part in parts:
            for layer in part.modules():
                if isinstance(layer, matmul.Linear):
                    layer.__class__ = torch.nn.Linear
            part.compile(dynamic=True)
    else:
        # The compiler would skip torch's own module.
        fused = torch.compile(
            lambda states, weight, eps: F.rms_norm(states, weight.shape, weight, eps), dynamic=True
        )
        for part in model.modules():
            if isinstance(part, torch.nn.RMSNorm):
                part.forward = partial(fused, weight=part.weight, eps=part.eps)
    with (
        patch("torch._inductor.config.freezing", whole_layers),
        patch("torch._dynamo.config.recompile_limit", 64),
    ):
        yield
    assert counters["stats"].pop("unique_graphs", 0), "nothing was compiled"
    torch.compiler.reset()


WAYS = {
    **{name: lambda model, name=name: model.in_precision(name) for name in usable_precisions()},
    "Compiled norms": partial(compiled, whole_layers=False),
    "Compiled FFNs": partial(compiled, whole_layers=True),
}


def main():
    names, runs = chosen(__doc__, RUNS, "runs/accuracy")
    for name in names:
        print_header(name, "Queries a second", "Validation MRR", "Seconds for the first 128")
        for title, way in WAYS.items():
            model = network_on(kgflat.load(runs / name, "cpu"))
            rank = partial(kgflat.evaluate, model, split="valid", progress=False)
            with way(model):
                first, _ = timed(partial(rank, limit=128, seed=1))
                seconds, report = timed(partial(rank, limit=QUERIES))
            print_row(title, QUERIES / seconds, f"{report['mrr']:.4f}", first)


if __name__ == "__main__":
    main()
