"""Trains with the default config under a time limit, and ranks the whole test split.

    python benchmarks/accuracy.py [TRIAL ...]

All trials take about 80 minutes on an idle machine. Finished ones are not repeated.
"""

import json
import random
from pathlib import Path
from typing import Any, NamedTuple

from measure import KGFLAT, measure, run_chosen


class Trial(NamedTuple):
    graph: str
    minutes: int
    required_mrr: float | None = None
    evidence: bool = True
    seed: int = 0


TRIALS = {
    "wn18rr": Trial("WN18RR", 15, 0.54),
    "fb15k-237": Trial("FB15k-237", 10, 0.36),
    "icews14": Trial("ICEWS14", 10, 0.68),
    "umls": Trial("UMLS", 5, 0.965),
    **{f"umls-minute-{seed}": Trial("UMLS", 1, seed=seed) for seed in (0, 1, 2)},
    "fb15k-237n": Trial("FB15k-237N", 5, 0.36),
    "nell-one": Trial("NELL-One", 5),
    "umls-network": Trial("UMLS", 5, 0.85, evidence=False),
    "fb15k-237-network": Trial("FB15k-237", 10, 0.17, evidence=False),
}
KNOWN_SAMPLE = 100


def known_on_top(run: Path) -> float:
    """The share of sampled training queries whose best answer is a training fact."""
    import kgflat

    model = kgflat.load(run)
    facts = random.Random(0).sample(model.graph.facts("train"), KNOWN_SAMPLE)
    queries = [(head, relation, None, *time) for head, relation, _, *time in facts[::2]]
    queries += [(None, *rest) for _, *rest in facts[1::2]]
    return sum(best.known for (best,) in model.predict_batch(queries, k=1)) / len(queries)


def run_trial(trial: Trial, run: Path) -> dict[str, Any]:
    options = [f"--data.graph={trial.graph}", f"--trainer.max_time=00:00:{trial.minutes:02}:00"]
    options += [f"--model.evidence={str(trial.evidence).lower()}", f"--seed_everything={trial.seed}"]
    fit = measure(KGFLAT, "fit", "--out", run, "--overwrite", *options)
    test = measure(KGFLAT, "test", "--run", run, "--json")
    report = json.loads(test.output)
    return {
        **{key: report[key] for key in ("mrr", "hits@1", "hits@10", "mrr_upper_bound", "queries")},
        "evidence_mrr": report.get("evidence_alone", {}).get("mrr"),
        "required_mrr": trial.required_mrr,
        "known_on_top": known_on_top(run),
        "kept": fit.output.strip(),
        "fit_seconds": fit.seconds,
        "test_seconds": test.seconds,
        "peak_gigabytes": max(fit.peak_gigabytes, test.peak_gigabytes),
    }


def main() -> None:
    run_chosen(__doc__, TRIALS, "runs/accuracy", run_trial)


if __name__ == "__main__":
    main()
