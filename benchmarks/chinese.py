"""Whether a script that T5 lacks learns as well as English: UMLS as it is, and renamed in Chinese characters.

    python benchmarks/chinese.py [english] [chinese]

The network trains alone, for the same number of steps on both. Finished trials are not repeated.
"""

import random
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from measure import run_chosen

import kgflat
from kgflat.graph import Graph

STEPS = 1200
_CHARACTERS = range(0x4E00, 0x9FA6)


def in_chinese(graph: Graph) -> Graph:
    """Each word becomes two characters, without spaces, so names share words as translated ones would."""
    draw = random.Random(0)
    words: dict[str, str] = defaultdict(lambda: "".join(map(chr, draw.sample(_CHARACTERS, 2))))

    def renamed(texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple("".join(words[word] for word in re.findall(r"[^\W_]+", text.lower())) for text in texts)

    return replace(
        graph,
        entity_names=renamed(graph.entity_names),
        relation_names=renamed(graph.relation_names),
        entity_descriptions=renamed(graph.entity_descriptions),
    )


def run_trial(graph: Graph, run: Path) -> dict[str, float]:
    options = {"model": {"evidence": False}, "data": {"validation_queries": 0}}
    model = kgflat.fit(graph, run, max_steps=STEPS, overwrite=True, **options)
    return {f"{split}_mrr": kgflat.evaluate(model, split=split)["mrr"] for split in ("valid", "test")}


def main() -> None:
    english = kgflat.load_graph("UMLS")
    graphs = {"english": english, "chinese": in_chinese(english)}
    run_chosen(__doc__, graphs, "runs/chinese", run_trial)


if __name__ == "__main__":
    main()
