"""Assembles the encoder's input from spans that were tokenised once.

With P0 to P3 for the relation's soft prompts, and `| time` on temporal graphs only:

    tail query    P0 head [description] P1 | P2 relation P3 | <extra_id_0> | time </s>
    head query    <extra_id_0> | P2 relation P3 | P0 tail [description] P1 | time </s>
"""

from collections.abc import Mapping
from copy import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgflat.graph import Graph
from kgflat.ragged import pick, spread
from kgflat.text.packed import pack
from kgflat.text.tokenizer import TextTokenizer

PROMPTS = 4  # for each relation
_TIME_TOKENS = 32


class Tokens(NamedTuple):
    """The inputs of a batch of queries, end to end without padding. Every field is `[tokens]`."""

    query: Tensor
    ids: Tensor  # negative for a soft prompt: -1 - (PROMPTS * relation + which)
    is_text: Tensor  # false for separators, the sentinel and prompts, which seq2seq dropout spares


class QueryLayout:
    """Holds the tokens of every entity's span, followed by those of every relation's."""

    def __init__(
        self, graph: Graph, tokenizer: TextTokenizer, ids: Tensor, lengths: Tensor, prompts: bool
    ) -> None:
        self.ids, self.lengths = ids, lengths
        self._starts = lengths.cumsum(0) - lengths
        self._graph, self._tokenizer, self._prompts = graph, tokenizer, prompts

    def relation_tokens(self) -> tuple[Tensor, Tensor]:
        """The relation and the id of every token in the relations' names."""
        entities = len(self._graph.entities)
        return torch.repeat_interleave(self.lengths[entities:]), self.ids[self._starts[entities] :]

    def grown(self, graph: Graph, entities: list[list[int]], relations: list[list[int]]) -> QueryLayout:
        """For a graph that appends the entities and relations with these spans."""
        count = len(self._graph.entities)
        cut, (entity_ids, entity_lengths) = self._starts[count], pack(entities)
        relation_ids, relation_lengths = pack(relations)
        ids = torch.cat([self.ids[:cut], entity_ids, self.ids[cut:], relation_ids])
        lengths = torch.cat([self.lengths[:count], entity_lengths, self.lengths[count:], relation_lengths])
        return QueryLayout(graph, self._tokenizer, ids, lengths, self._prompts)

    def reworded(self, spans: Mapping[int, list[int]]) -> QueryLayout:
        """A layout that reads these entities by other spans. Namesakes keep the marks that part them."""
        entities, other = torch.tensor(list(spans)), copy(self)
        own = (self.ids[self._starts[entity] :][: self.lengths[entity]].tolist() for entity in spans)
        marks = map(self._tokenizer.ordinal_of, own)
        ids, lengths = pack([span + mark for span, mark in zip(spans.values(), marks, strict=True)])
        other.ids, other.lengths = torch.cat([self.ids, ids]), self.lengths.index_put((entities,), lengths)
        other._starts = self._starts.index_put((entities,), len(self.ids) + lengths.cumsum(0) - lengths)
        return other

    def __call__(self, queries: np.ndarray) -> Tokens:
        """Lay out queries `[queries, 3]`."""
        entity, directed, _ = torch.from_numpy(queries).T
        relation, tokenizer = directed // 2, self._tokenizer

        # A part is a row (start in `self.ids`, length, token). It is one given token where the start is -1.
        def span(index: Tensor) -> Tensor:
            return torch.stack([self._starts[index], self.lengths[index], torch.zeros_like(index)], dim=1)

        def mark(token: Tensor | int, present: Tensor | bool = True) -> Tensor:
            part = torch.full((len(queries), 3), -1)
            part[:, 1], part[:, 2] = present, token
            return part

        prompts = [mark(-1 - (PROMPTS * relation + which), self._prompts) for which in range(PROMPTS)]
        known = [prompts[0], span(entity), prompts[1]]
        separator, blank = mark(tokenizer.separator), mark(tokenizer.blank)
        middle = [separator, prompts[2], span(len(self._graph.entities) + relation), prompts[3], separator]
        time = self._time_tokens(queries[:, 2])
        ending = [*([separator] if time else []), *(mark(token, token >= 0) for token in time)]
        ending.append(mark(tokenizer.end_of_input))
        parts = torch.where(  # [queries, parts, 3]
            (directed % 2 == 1)[:, None, None],
            torch.stack([blank, *middle, *known, *ending], dim=1),
            torch.stack([*known, *middle, blank, *ending], dim=1),
        )
        start, length, token = parts.flatten(0, 1).T
        part, place = spread(length)
        stored = pick(start, part) >= 0
        ids = pick(token, part)
        ids[stored] = pick(self.ids, (pick(start, part) + place)[stored])
        from_end = parts.shape[1] - part % parts.shape[1]
        is_time = (from_end > 1) & (from_end <= 1 + len(time))
        return Tokens(part // parts.shape[1], ids, stored | is_time)

    def _time_tokens(self, ticks: np.ndarray) -> list[Tensor]:
        """The first, second, ... token of each query's time, or -1 past its end."""
        timeline = self._graph.timeline
        if timeline is None:
            return []
        times = self._tokenizer.encode([timeline.format(tick) for tick in ticks.tolist()], _TIME_TOKENS)
        width = max(map(len, times))
        return list(torch.tensor([time + [-1] * (width - len(time)) for time in times]).T)
