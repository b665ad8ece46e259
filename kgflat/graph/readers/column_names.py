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
    {"time", "timestamp", "ts", "date", "datetime", "day", "year", "when"},
)
# These often name something else: where a fact is from, how long it held, its kind or its p-value.
_VAGUE = {"source", "src", "from", "start", "target", "to", "end", "type", "label", "edge", "property", "p"}
_REMARK = re.compile(r"|id|key|row|idx|index|unnamed\d+|count|.*(weight|score|confidence|probability)")
_SUFFIXES = ("id", "uri", "iri", "", "name", "label")  # the best first, as in head_id beside head_name
_QUALIFIED = re.compile(rf"(.+?)(entity|node|type)?({'|'.join(_SUFFIXES)})")
# Kinds of entity, after which people name the column of heads or of tails.
_KIND = re.compile(
    "entity|node|item|thing|concept|term|word|name|value|parent|child|person|people|user|customer|employee"
    "|author|actor|artist|student|player|patient|friend|company|organi[sz]ation|team|product|movie|film|book"
    "|song|paper|page|course|topic|category|event|city|country|place|location|drug|compound|chemical|gene"
    "|protein|disease|symptom|pathway|species"
)
# What tells two such columns apart, as in person1, person_b, from_city and drug_id.
_MARKS = re.compile(r"^(?:from|to|source|target|src|dst|head|tail)[\W_]|[\W_]?[12]$|[\W_](?:a|b|id|name)$")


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


def is_column_word(name: str) -> bool:
    """Toy graphs have ids such as h, e1 and node2."""
    return len(name) > 1 and not name[-1].isdecimal() and role(name) is not None


def kind_of_end(name: str) -> str:
    """What a column of this name would hold, as "person" for `Person_1`; or "" unless it is a word or two."""
    kind = _MARKS.sub("", name.lower())
    return kind if re.fullmatch(r"[^\W\d]+(?:[ -][^\W\d]+)?", kind) and len(kind.encode()) > 2 else ""


def names_a_kind(word: str) -> bool:
    return is_column_word(word) or bool(_KIND.fullmatch(word) or _KIND.fullmatch(word.removesuffix("s")))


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


def is_remark(name: str) -> bool:
    """Whether a column of this name only says something about a fact, as its number or its score does."""
    return bool(_REMARK.fullmatch(plain(name)))


def spare_columns(names: Sequence[str], chosen: Sequence[int]) -> list[int]:
    """The other columns that could hold a head, a relation or a tail. `head_type` beside `head` cannot."""
    words = tuple(word for column in chosen if len(word := _parse(names[column])[0]) > 2)
    return [
        column
        for column, name in enumerate(names)
        if column not in chosen and not (is_remark(name) or role(name) == 3 or plain(name).startswith(words))
    ]


def rivals(names: Sequence[str], chosen: Sequence[int]) -> list[tuple[int, int]]:
    """Pairs of a chosen column with a vague name and a spare one that may be meant in its place.

    A spare column to the right of the chosen ones must have a name for the same thing. Even then it is
    extra if the chosen ones stand side by side in the usual order.
    """
    is_usual = len(chosen) == 3 and chosen[0] + 1 == chosen[1] == chosen[2] - 1
    return [
        (column, spare)
        for column in chosen
        if _parse(names[column])[0] in _VAGUE
        for spare in spare_columns(names, chosen)
        if spare < max(chosen) or (role(names[spare]) == role(names[column]) and not is_usual)
    ]


def name_column(names: Sequence[str], column: int) -> int | None:
    """Where `head_name` stands, for the column `head_id` or `head`."""
    wanted = (_parse(names[column])[0], _SUFFIXES.index("name"))
    found = (other for other, name in enumerate(names) if other != column and _parse(name) == wanted)
    return next(found, None) if role(names[column]) is not None else None
