"""The names that people give to the columns of head, relation, tail and time."""

import re
from collections.abc import Sequence

# Earlier words win, so `source` beside `head` and `tail`, or `label` beside `relation`, is an extra column.
_ENDS = (
    ("head", "tail"),
    ("subject", "object"),
    ("subj", "obj"),
    ("sub", "obj"),
    ("entity1", "entity2"),
    ("node1", "node2"),
    ("e1", "e2"),
    ("source", "target"),
    ("source", "destination"),
    ("src", "dst"),
    ("src", "tgt"),
    ("s", "o"),
    ("h", "t"),
    ("from", "to"),
    ("start", "end"),
)
_RELATIONS = (
    ("relation", "relationship", "predicate"),
    ("rel", "pred", "r", "p", "property", "edge", "metaedge"),
    ("type",),
    ("label",),
)
_WORDS = (
    {head for head, _ in _ENDS},
    {word for words in _RELATIONS for word in words},
    {tail for _, tail in _ENDS},
    {"time", "timestamp", "ts", "date", "datetime", "day", "year"},
)
_SUFFIXES = ("id", "uri", "iri", "", "name", "label")  # the best first, as in head_id beside head_name
_QUALIFIED = re.compile(rf"(.+?)(entity|node|type)?({'|'.join(_SUFFIXES)})")


def plain(name: str) -> str:
    """Without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def _parse(name: str) -> tuple[str, int]:
    """A name's main word, and the rank of its suffix."""
    match = _QUALIFIED.fullmatch(plain(name))
    if match is None or (match[2] == "type" and match[1] not in _WORDS[1]):  # head_type is no head
        return "", 0
    return match[1], _SUFFIXES.index(match[3])


def role(name: str) -> int | None:
    """0 for a name of the head column, 1 for the relation, 2 for the tail and 3 for the time."""
    word, _ = _parse(name)
    return next((role for role, words in enumerate(_WORDS) if word in words), None)


def candidates(names: Sequence[str]) -> list[list[int]]:
    """For head, relation, tail and time, the columns whose names fit best."""
    parsed = [_parse(name) for name in names]

    def best(*words: str) -> list[int]:
        ranks = {column: rank for column, (word, rank) in enumerate(parsed) if word in words}
        return [column for column, rank in ranks.items() if rank == min(ranks.values())]

    pairs = ((best(head), best(tail)) for head, tail in _ENDS)
    heads, tails = next(filter(all, pairs), (best(*_WORDS[0]), best(*_WORDS[2])))
    relations = next(filter(None, (best(*words) for words in _RELATIONS)), [])
    return [heads, relations, tails, best(*_WORDS[3])]
