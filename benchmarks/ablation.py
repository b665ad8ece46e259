"""What each part of the model is worth, from short runs at equal steps.

    python benchmarks/ablation.py [RUN ...]

Prints two tables: the ablations, on validation queries, and the entities that training never saw.
Finished runs are not repeated, so several processes can share them by name.
"""

import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from measure import chosen

import kgflat

NETWORK_STEPS, READER_STEPS, EMBEDDING_STEPS = 150, 400, 300
QUERIES, BEAM_QUERIES = 1000, 200
UNSEEN_SHARE = 0.1

NETWORK = {"evidence": False}
PAPER_BEAMS = {"method": "beam", "beams": 40, "length_penalty": 1.0}
VOCABULARY = NETWORK | {"objective": "vocabulary", "search": PAPER_BEAMS}

# Each run: its graph, its model options, and whether its network trains.
RUNS: dict[str, tuple[str, dict[str, Any], bool]] = {
    "whole": ("WN18RR", {}, True),
    "no-text": ("WN18RR", {"text_evidence": False}, False),
    "fb": ("FB15k-237N", {}, False),
    "fb-no-text": ("FB15k-237N", {"text_evidence": False}, False),
    "unseen": ("unseen", {}, True),
    "unseen-no-text": ("unseen", {"text_evidence": False}, False),
    "network": ("WN18RR", NETWORK, True),
    "no-descriptions": ("WN18RR", NETWORK | {"description_tokens": 0}, True),
    "no-prompts": ("WN18RR", NETWORK | {"soft_prompts": False}, True),
    "seq2seq-dropout": ("WN18RR", NETWORK | {"seq2seq_dropout": 0.1}, True),
    "dropout": ("WN18RR", NETWORK | {"dropout": 0.1}, True),
    "vocabulary": ("WN18RR", VOCABULARY, True),
    "no-target-descriptions": ("WN18RR", VOCABULARY | {"target_description_tokens": 0}, True),
}

# Each row: its label, its figure, and the figure that it is compared with. A figure is RUN or RUN/VARIANT.
ABLATIONS = [
    ("**Evidence alone**", "whole/evidence", None),
    ("with the network (the whole model)", "whole", "whole/evidence"),
    ("without text", "no-text/evidence", "whole/evidence"),
    ("without the embedding", "whole/no-embedding", "whole/evidence"),
    ("without the term for linked entities", "whole/no-links", "whole/evidence"),
    ("**Evidence alone, on FB15k-237N**", "fb/evidence", None),
    ("without text", "fb-no-text/evidence", "fb/evidence"),
    ("without the embedding", "fb/no-embedding", "fb/evidence"),
    ("without the term for linked entities", "fb/no-links", "fb/evidence"),
    ("**Network alone**", "network", None),
    ("without input descriptions", "no-descriptions", "network"),
    ("without soft prompts", "no-prompts", "network"),
    ("with seq2seq dropout of 0.1", "seq2seq-dropout", "network"),
    ("with ordinary dropout of 0.1", "dropout", "network"),
    ("with the paper's 40 beams for exact search", "network/beams", "network"),
    ("**Network alone, the paper's objective and beams**", "vocabulary", None),
    ("without target descriptions", "no-target-descriptions", "vocabulary"),
    ("without the prefix constraint", "vocabulary/free", "vocabulary"),
]
UNSEEN = [
    ("Evidence without text", "unseen-no-text/evidence", None),
    ("Evidence alone", "unseen/evidence", "unseen-no-text/evidence"),
    ("Whole model", "unseen", "unseen/evidence"),
    ("The same evidence on validation facts of the other entities", "unseen/seen", None),
]


def with_unseen_entities(graph: kgflat.Graph) -> kgflat.Graph:
    """Some entities keep their text, but all their facts move to the test split."""
    unseen = np.random.default_rng(0).random(len(graph.entities)) < UNSEEN_SHARE

    def touches(facts: np.ndarray) -> np.ndarray:
        return unseen[facts[:, 0]] | unseen[facts[:, 2]]

    everything = np.concatenate([graph.train, graph.valid, graph.test])
    return replace(
        graph,
        train=graph.train[~touches(graph.train)],
        valid=graph.valid[~touches(graph.valid)],
        test=everything[touches(everything)],
    )


def variants(name: str, model: Any) -> Iterator[str]:
    """Sets the model to each way in which this run is measured, and yields that figure's name."""
    yield name
    if model.has_evidence:
        model.trust.zero_()
        yield f"{name}/evidence"
        yield f"{name}/seen"
        tuned = model.evidence.weights.clone()
        for term, variant in ((1, "no-embedding"), (2, "no-links")):
            model.evidence.weights.copy_(tuned)[term] = 0
            yield f"{name}/{variant}"
    else:
        model.search = kgflat.Search(**PAPER_BEAMS)
        yield f"{name}/beams"
        if model.config.objective == "vocabulary":
            model.search = kgflat.Search(**PAPER_BEAMS, constrained=False)
            yield f"{name}/free"


def measure(name: str) -> dict[str, list[float]]:
    """The reciprocal rank of each sampled query, for each of the run's figures that a table shows."""
    source, options, trains_network = RUNS[name]
    graph = with_unseen_entities(kgflat.load_graph("WN18RR")) if source == "unseen" else source
    steps = NETWORK_STEPS if trains_network else 1
    shown, figures = {figure for _, figure, _ in ABLATIONS + UNSEEN}, {}
    with tempfile.TemporaryDirectory() as folder:
        model = kgflat.fit(
            graph,
            Path(folder, "run"),
            max_steps=steps,
            model=options | {"reader_steps": READER_STEPS, "embedding_steps": EMBEDDING_STEPS},
            # Only the evidence needs validation, to tune its weights.
            data={"validation_queries": 500 * options.get("evidence", True)},
            trainer={"val_check_interval": steps},
        )
        limit, file = BEAM_QUERIES if "search" in options else QUERIES, Path(folder, "ranks.jsonl")
        for figure in filter(shown.__contains__, variants(name, model)):
            split = "test" if source == "unseen" and not figure.endswith("/seen") else "valid"
            kgflat.evaluate(model, split=split, limit=limit, seed=1, ranks_file=file)
            ranks = [json.loads(line)["rank"] for line in file.read_text(encoding="utf-8").splitlines()]
            figures[figure] = [1 / rank if rank else 0.0 for rank in ranks]
    return figures


def print_table(rows: list[tuple[str, str, str | None]], figure: Callable[[str], np.ndarray]) -> None:
    def mean(values: np.ndarray, sign: str = "") -> str:
        return f"{values.mean():{sign}.3f} ± {values.std(ddof=1) / len(values) ** 0.5:.3f}"

    print("\n| | MRR | Change |\n|---|---|---|")
    for label, name, base in rows:
        change = mean(figure(name) - figure(base), "+") if base else ""
        print(f"| {label} | {mean(figure(name))} | {change} |")


def main() -> None:
    names, out = chosen(__doc__, RUNS, "runs/ablation")
    files = {name: out / f"{name}.json" for name in RUNS}
    for name in names:
        if not files[name].exists():
            files[name].write_text(json.dumps(measure(name)))
    if all(file.exists() for file in files.values()):
        figures = {
            name: values for file in files.values() for name, values in json.loads(file.read_text()).items()
        }
        for rows in (ABLATIONS, UNSEEN):
            print_table(rows, lambda name: np.array(figures[name]))


if __name__ == "__main__":
    main()
