"""Tokenises text for a BERT, and assembles the encoder's input.

With E and R for the tokens of the entity and the relation, and the time on temporal graphs only:

    tail query    [CLS] E name description [SEP] R relation [MASK] time [SEP]
    head query    [CLS] [MASK] R relation [SEP] E name description time [SEP]
    whole fact    [CLS] name description [SEP] relation [SEP] name description time [SEP]
"""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from kgflat.errors import KGFlatError
from kgflat.graph import Graph
from kgflat.models.masked.config import MaskedConfig
from kgflat.text import Wording

_NAME_TOKENS = 32
_TIME_TOKENS = 16
_MARKS = 6  # the tokens of an input that are not text
_RELATION_NAME_TOKENS = 256
_MAX_CHARACTERS_PER_TOKEN = 32
_REMEMBERED_TEXTS = 2**18
ENTITY, RELATION = -1, -2  # stand in an input for the query's own two tokens


class Tokens(NamedTuple):
    """Lists of tokens, end to end. Both fields are `[tokens]`."""

    owner: Tensor
    ids: Tensor

    @classmethod
    def pack(cls, lists: Sequence[Sequence[int]], device: torch.device) -> Tokens:
        owner = np.repeat(np.arange(len(lists)), [len(tokens) for tokens in lists])
        ids = np.fromiter(chain.from_iterable(lists), dtype=np.int64)
        return cls(torch.as_tensor(owner, device=device), torch.as_tensor(ids, device=device))


def plain_definition(pretrained: Tokenizer) -> str:
    """The JSON of this tokenizer, changed so that no text yields a control token."""
    definition = json.loads(pretrained.to_str())
    splitter = (definition["pre_tokenizer"] or {}).get("type")
    if (definition["model"]["type"], splitter) != ("WordPiece", "BertPreTokenizer"):
        raise KGFlatError("its tokenizer is not BERT's WordPiece")
    # Only added tokens are matched before the text is split at brackets, which every control token has.
    definition |= dict.fromkeys(["post_processor", "padding", "truncation"]) | {"added_tokens": []}
    return json.dumps(definition)


class Layout:
    """Turns text and queries into token ids. A text is tokenised when it is first read."""

    def __init__(self, definition: str, config: MaskedConfig) -> None:
        """`definition` is the JSON that `plain_definition` made."""
        self.definition, self._config = definition, config
        self._tokenizer = Tokenizer.from_str(definition)
        self._start, self._end, self.mask = map(self._id, ("[CLS]", "[SEP]", "[MASK]"))
        self._read = lru_cache(_REMEMBERED_TEXTS)(self._cut)

    def require_room(self, positions: int, entities: int) -> None:
        """For inputs with the text of so many entities."""
        config = self._config
        longest = (
            _MARKS
            + entities * (_NAME_TOKENS + config.description_tokens)
            + config.relation_tokens
            + _TIME_TOKENS
        )
        if longest > positions:
            raise KGFlatError(
                f"an input could have {longest} tokens, and the backbone reads {positions};"
                " lower description_tokens or relation_tokens"
            )

    def as_read(self, wording: Wording) -> Wording:
        """Without the text that lies past the limits."""
        _, name = self._read(wording.name, _NAME_TOKENS)
        _, description = self._read(wording.description, self._config.description_tokens)
        return Wording(name, description)

    def entity_text(self, wording: Wording, at_least: int = 0) -> list[int]:
        """The name and the description, of which `at_least` so many tokens are read."""
        limit = max(at_least, self._config.description_tokens)
        return self._read(wording.name, _NAME_TOKENS)[0] + self._read(wording.description, limit)[0]

    def relation_text(self, name: str) -> list[int]:
        """The whole name, which is never empty."""
        return self._read(name, _RELATION_NAME_TOKENS)[0] or [self._end]

    def sentence(self, text: list[int]) -> list[int]:
        return [self._start, *text, self._end]

    def queries(
        self, graph: Graph, queries: np.ndarray, rewordings: Mapping[int, Wording]
    ) -> list[list[int]]:
        """The input for each of the queries `[queries, 3]`."""
        inputs = []
        for entity, directed, tick in queries.tolist():
            known = [ENTITY, *self.entity_text(rewordings.get(entity) or wording_of(graph, entity))]
            relation, time = [RELATION, *self._relation_end(graph, directed // 2)], self._time(graph, tick)
            if directed % 2:
                inputs.append(self.sentence([self.mask, *relation, self._end, *known, *time]))
            else:
                inputs.append(self.sentence([*known, self._end, *relation, self.mask, *time]))
        return inputs

    def facts(self, graph: Graph, rows: np.ndarray, rewordings: Mapping[int, Wording]) -> list[list[int]]:
        """The input for the whole fact of each example `[examples, 4]`."""
        inputs = []
        for entity, directed, tick, answer in rows.tolist():
            ends = rewordings.get(entity) or wording_of(graph, entity), wording_of(graph, answer)
            first, last = map(self.entity_text, ends[::-1] if directed % 2 else ends)
            middle = [self._end, *self._relation_end(graph, directed // 2), self._end]
            inputs.append(self.sentence([*first, *middle, *last, *self._time(graph, tick)]))
        return inputs

    def _relation_end(self, graph: Graph, relation: int) -> list[int]:
        name = self.relation_text(graph.relation_names[relation])
        return name[max(0, len(name) - self._config.relation_tokens) :]

    def _time(self, graph: Graph, tick: int) -> list[int]:
        return self._read(graph.timeline.format(tick), _TIME_TOKENS)[0] if graph.timeline else []

    def _cut(self, text: str, limit: int) -> tuple[list[int], str]:
        """The first `limit` tokens, and the text that they cover."""
        text = text[: limit * _MAX_CHARACTERS_PER_TOKEN]
        encoding = self._tokenizer.encode(text)
        if len(encoding) > limit:
            text = text[: encoding.offsets[limit - 1][1]]
        return encoding.ids[:limit], text

    def _id(self, piece: str) -> int:
        token: int | None = self._tokenizer.token_to_id(piece)
        if token is None:
            raise KGFlatError(f"the backbone's tokenizer lacks BERT's token {piece}")
        return token


def wording_of(graph: Graph, entity: int) -> Wording:
    return Wording(graph.entity_names[entity], graph.entity_descriptions[entity])
