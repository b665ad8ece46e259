"""The stock recipe: the baseline that kgflat's speed is compared with.

transformers' T5 is trained triple by triple on the inputs and targets of KG-S2S, and decoded by `generate`
with 40 beams and `prefix_allowed_tokens_fn`. It takes nothing from kgflat but the graph.

    python benchmarks/stock.py WN18RR --train-seconds 60 --queries 40

prints one JSON object. Building the trie and the filter counts towards neither rate.
"""

import argparse
import json
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer, PreTrainedTokenizerBase, T5ForConditionalGeneration

from kgflat.graph import Graph, load_graph

BEAMS = 40
LEARNING_RATE = 1e-3
IGNORED_LABEL = -100


class Query(NamedTuple):
    entity: int
    relation: int
    tick: int
    asks_head: bool


class Example(NamedTuple):
    """One fact in one direction."""

    query: Query
    answer: int


def examples_of(facts: NDArray[np.int64], indices: NDArray[np.int64]) -> list[Example]:
    """The chosen examples of `facts` [facts, 4]: fact i gives 2i, for its tail, and 2i + 1, for its head."""
    rows = zip(facts[indices // 2].tolist(), (indices % 2 == 1).tolist(), strict=True)
    return [
        Example(Query(tail if asks_head else head, relation, tick, asks_head), head if asks_head else tail)
        for (head, relation, tail, tick), asks_head in rows
    ]


class Text:
    """The paper's inputs and targets, assembled from text that is tokenised once."""

    def __init__(
        self, graph: Graph, tokenizer: PreTrainedTokenizerBase, input_tokens: int, target_tokens: int
    ) -> None:
        def tokenise(texts: Sequence[str]) -> list[list[int]]:
            encoded = tokenizer(list(texts), add_special_tokens=False, return_attention_mask=False)
            return list(encoded["input_ids"])

        self.padding, self.input_end = tokenizer.pad_token_id, tokenizer.eos_token_id
        self.blank, self.target_end = tokenizer.convert_tokens_to_ids(["<extra_id_0>", "<extra_id_1>"])
        self.bar, opening = tokenise(["|", "["])
        closing = tokenizer.convert_tokens_to_ids(["]"])  # Tokenising it would put a space in front.
        names, descriptions = tokenise(graph.entity_names), tokenise(graph.entity_descriptions)

        def described(limit: int) -> list[list[int]]:
            return [
                name + opening + description[:limit] + closing if description and limit else name
                for name, description in zip(names, descriptions, strict=True)
            ]

        self.entities = described(input_tokens)
        self.targets = [[self.blank, *entity, self.target_end] for entity in described(target_tokens)]
        self.relations = tokenise(graph.relation_names)
        self.time_suffixes: dict[int, list[int]] = {}
        if graph.timeline is not None:
            ticks = np.union1d(graph.train[:, 3], graph.test[:, 3]).tolist()
            suffixes = tokenise([f"| {graph.timeline.format(tick)}" for tick in ticks])
            self.time_suffixes = dict(zip(ticks, suffixes, strict=True))

    def inputs(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        """The encoder's arguments, each [examples, tokens]."""
        input_ids = padded([self._input(example.query) for example in examples], self.padding)
        return {"input_ids": input_ids, "attention_mask": (input_ids != self.padding).long()}

    def labels(self, examples: Sequence[Example]) -> Tensor:
        """The decoder's targets, [examples, tokens]."""
        return padded([self.targets[example.answer] for example in examples], IGNORED_LABEL)

    def _input(self, query: Query) -> list[int]:
        entity = self.entities[query.entity]
        head, tail = ([self.blank], entity) if query.asks_head else (entity, [self.blank])
        fact = head + self.bar + self.relations[query.relation] + self.bar + tail
        return [*fact, *self.time_suffixes.get(query.tick, ()), self.input_end]


def padded(rows: Sequence[list[int]], padding: int) -> Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=padding)


def moved(tensors: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    return {name: tensor.to(device) for name, tensor in tensors.items()}


@dataclass(eq=False, slots=True)
class Node:
    """A node of the trie of targets."""

    children: dict[int, Node] = field(default_factory=dict)
    child_tokens: list[int] = field(default_factory=list)
    entities_below: list[int] = field(default_factory=list)

    def add(self, entity: int, target: Sequence[int]) -> None:
        node = self
        for token in target:
            if token not in node.children:
                node.children[token] = Node()
                node.child_tokens.append(token)
            node = node.children[token]
            node.entities_below.append(entity)

    def find(self, tokens: Sequence[int]) -> Node | None:
        node = self
        for token in tokens:
            if token not in node.children:
                return None
            node = node.children[token]
        return node


class Beams:
    """`generate` within the trie of some targets. It scores by mean log-probability per token."""

    def __init__(self, model: T5ForConditionalGeneration, targets: Sequence[list[int]]) -> None:
        self.model, self.end, self.longest_target = model.eval(), targets[0][-1], max(map(len, targets))
        self.root = Node()
        for entity, target in enumerate(targets):
            self.root.add(entity, target)

    @torch.inference_mode()
    def __call__(
        self, inputs: dict[str, Tensor], open_tokens: Sequence[dict[Node, list[int]]]
    ) -> list[list[Node]]:
        """The leaves found for each input, best first. `open_tokens` stand in for some nodes' children."""

        def allowed_tokens(row: int, prefix: Tensor) -> list[int]:
            node = self.root.find(prefix.tolist()[1:])  # The first token only starts the decoder.
            # Spare beams leave the trie or pass a leaf, and `generate` refuses an empty list.
            if node is None:
                return [self.end]
            return open_tokens[row].get(node, node.child_tokens) or [self.end]

        sequences = self.model.generate(
            **moved(inputs, self.model.device),
            num_beams=BEAMS,
            num_return_sequences=BEAMS,
            length_penalty=1.0,
            max_new_tokens=self.longest_target,
            eos_token_id=self.end,
            prefix_allowed_tokens_fn=allowed_tokens,
        )
        ended = (
            (tokens[: tokens.index(self.end) + 1] for tokens in beams if self.end in tokens)
            for beams in sequences[:, 1:].unflatten(0, (-1, BEAMS)).tolist()
        )
        return [list(filter(None, map(self.root.find, beams))) for beams in ended]


class BeamRanker:
    """Filtered ranks among the beams."""

    def __init__(self, model: T5ForConditionalGeneration, text: Text, graph: Graph) -> None:
        self.beams, self.text = Beams(model, text.targets), text
        facts = np.concatenate([graph.train, graph.valid, graph.test])
        self.answers: defaultdict[Query, set[int]] = defaultdict(set)
        for query, answer in examples_of(facts, np.arange(2 * len(facts))):
            self.answers[query].add(answer)

    def reciprocal_ranks(self, examples: Sequence[Example]) -> list[float]:
        """One over each answer's filtered rank, or zero if the beams miss it."""
        other_answers = [self.answers[query] - {answer} for query, answer in examples]
        found = self.beams(
            self.text.inputs(examples), [self._open_tokens(others) for others in other_answers]
        )
        return [
            _reciprocal_rank(leaves, example.answer, others)
            for leaves, example, others in zip(found, examples, other_answers, strict=True)
        ]

    def _open_tokens(self, filtered: Collection[int]) -> dict[Node, list[int]]:
        """The tokens left at each node that has a branch holding only filtered entities."""
        filtered_below: Counter[Node] = Counter()
        closed: defaultdict[Node, set[int]] = defaultdict(set)
        for entity in filtered:
            node = self.beams.root
            for token in self.text.targets[entity]:
                child = node.children[token]
                filtered_below[child] += 1
                if filtered_below[child] == len(child.entities_below):
                    closed[node].add(token)
                node = child
        return {
            node: [token for token in node.child_tokens if token not in tokens]
            for node, tokens in closed.items()
        }


def _reciprocal_rank(leaves: Sequence[Node], answer: int, filtered: set[int]) -> float:
    # Entities that share a target tie, and a tie counts against the answer.
    found: set[int] = set()
    for leaf in leaves:
        found.update(leaf.entities_below)
        if answer in found:
            return 1 / len(found - filtered)
    return 0.0


def shuffled_batches(facts: NDArray[np.int64], batch_size: int, seed: int) -> Iterator[list[Example]]:
    """Epoch after epoch of examples."""
    random = np.random.default_rng(seed)
    while True:
        order = random.permutation(2 * len(facts))
        for start in range(0, len(order), batch_size):
            yield examples_of(facts, order[start : start + batch_size])


def sample_test_examples(graph: Graph, size: int, seed: int) -> list[Example]:
    """A random sample of the test examples in the directions that the graph's protocol asks for."""
    asked = np.tile([end in graph.directions for end in ("tail", "head")], len(graph.test))
    return examples_of(graph.test, np.random.default_rng(seed).permutation(np.flatnonzero(asked))[:size])


def train(
    model: T5ForConditionalGeneration,
    text: Text,
    batches: Iterator[list[Example]],
    seconds: float,
    bf16: bool,
) -> dict[str, float]:
    """Take one step, which pays for warming up, and then time steps until `seconds` have passed."""
    optimizer = torch.optim.Adam(model.train().parameters(), lr=LEARNING_RATE, fused=True)

    def step() -> int:
        batch = next(batches)
        inputs = moved(text.inputs(batch) | {"labels": text.labels(batch)}, model.device)
        with torch.autocast(model.device.type, torch.bfloat16, enabled=bf16):
            loss = model(**inputs, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # waits for a GPU
        return len(batch)

    step()
    first_step_at, started = time.time(), time.perf_counter()
    examples = step()
    while (elapsed := time.perf_counter() - started) < seconds:
        examples += step()
    return {"first_step_at": first_step_at, "examples_per_second": examples / elapsed}


def evaluate(ranker: BeamRanker, examples: Sequence[Example], batch_size: int) -> dict[str, float]:
    started = time.perf_counter()
    reciprocal_ranks: list[float] = []
    for start in range(0, len(examples), batch_size):
        reciprocal_ranks += ranker.reciprocal_ranks(examples[start : start + batch_size])
    return {
        "queries_per_second": len(examples) / (time.perf_counter() - started),
        "mrr": sum(reciprocal_ranks) / len(examples),
        "queries": len(examples),
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Train and evaluate the stock recipe, and print its speed and MRR as JSON.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("graph", help="a benchmark's name or a folder")
    parser.add_argument("--backbone", default="google-t5/t5-small", help="a T5 model's name or folder")
    parser.add_argument("--train-seconds", type=float, default=60, help="training after the first step")
    parser.add_argument("--queries", type=int, default=40, help="test queries to sample")
    parser.add_argument("--description-tokens", type=int, default=40, help="in an input")
    parser.add_argument("--target-description-tokens", type=int, default=10, help="in a target")
    parser.add_argument("--batch-size", type=int, default=64, help="examples in a training step")
    parser.add_argument("--query-batch-size", type=int, default=4, help="queries in a call to generate")
    parser.add_argument("--device", default="cpu", help="such as cpu or cuda")
    parser.add_argument("--bf16", action="store_true", help="train in mixed precision")
    parser.add_argument("--seed", type=int, default=0, help="for dropout, shuffling and the sample")
    arguments = parser.parse_args()
    if min(arguments.queries, arguments.batch_size, arguments.query_batch_size) < 1:
        parser.error("--queries and the batch sizes must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    torch.manual_seed(arguments.seed)
    graph = load_graph(arguments.graph)
    if not len(graph.test):
        raise SystemExit(f"{arguments.graph} has no test facts to rank")
    tokenizer = AutoTokenizer.from_pretrained(arguments.backbone)
    text = Text(graph, tokenizer, arguments.description_tokens, arguments.target_description_tokens)
    model = T5ForConditionalGeneration.from_pretrained(arguments.backbone).to(arguments.device)

    batches = shuffled_batches(graph.train, arguments.batch_size, arguments.seed)
    training = train(model, text, batches, arguments.train_seconds, arguments.bf16)
    sample = sample_test_examples(graph, arguments.queries, arguments.seed)
    evaluation = evaluate(BeamRanker(model, text, graph), sample, arguments.query_batch_size)
    print(json.dumps(training | evaluation))


if __name__ == "__main__":
    main()
