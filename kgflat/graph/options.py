"""The settings of `load_graph`."""

from dataclasses import dataclass, fields
from numbers import Integral, Real
from os import PathLike
from typing import Any, Literal

from kgflat.errors import KGFlatError, require_range

_SPLIT_KINDS = ("hash", "unordered", "time", "none")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_TYPES: dict[str, tuple[tuple[type, ...], tuple[str, ...]]] = {
    "text or a list": ((str, list, tuple), ("columns",)),
    "text": ((str,), ("separator", "language")),
    "a whole number": ((Integral,), ("header", "first_year", "seed")),
    "a number": ((Real,), ("valid_share", "test_share")),
    "true or false": ((bool,), ("quotes", "day_first")),
    "a path": ((str, PathLike), ("names", "descriptions", "relation_names")),
}


@dataclass(frozen=True)
class ReadOptions:
    """How to read and split a graph. An ordinary file needs none of these.

    Args:
        columns: The columns of head, relation, tail and any time, by name or by number from 1, as a list or
            as in `drug,effect,gene`. By default the header tells, or else they come in this order.
        separator: The character between cells, or `tab` or `space`. By default the first lines tell.
        header: The number of the line that names the columns, or 0 if none does.
        quotes: Whether double quotes around a cell are removed. If not, they are ordinary characters.
        day_first: Whether 01/02/2024 is in February. By default the other dates must tell.
        first_year: The earliest year that two digits can mean. With 1950, 1/2/49 is in 2049.
        language: The language of the RDF labels and comments to prefer.
        names: A file of entity ids and names, and maybe descriptions.
        descriptions: A file of entity ids and descriptions.
        relation_names: A file of relation ids and names.
        split: `hash` holds out a seeded choice of facts that appending never changes, `unordered` one that
            the order of the rows never changes, and `time` the latest facts. `none` trains on everything.
            By default a graph that comes in splits keeps them, and any other is split by hash.
        valid_share: The share of facts to hold out for validation.
        test_share: The share of facts to hold out for testing.
        seed: Of the split by hash.
    """

    columns: str | list[str | int] | None = None
    separator: str | None = None
    header: int | None = None
    quotes: bool = True
    day_first: bool | None = None
    first_year: int | None = None
    language: str = "en"
    names: str | None = None
    descriptions: str | None = None
    relation_names: str | None = None
    split: Literal["hash", "unordered", "time", "none"] | None = None
    valid_share: float = 0.05
    test_share: float = 0.05
    seed: int = 0

    def __post_init__(self) -> None:
        for expected, (types, names) in _TYPES.items():
            for name in names:
                value = getattr(self, name)
                fits = isinstance(value, types) and isinstance(value, bool) == (bool in types)
                if not fits and not (value is None and getattr(ReadOptions, name) is None):
                    raise KGFlatError(f"{name} must be {expected}, not {value!r}")
        require_range(1000, 9900, first_year=self.first_year)
        require_range(0, None, header=self.header, seed=self.seed)
        require_range(0, 1, valid_share=self.valid_share, test_share=self.test_share)
        if self.valid_share + self.test_share >= 1:
            raise KGFlatError("valid_share and test_share leave no facts for training")
        if self.split not in (None, *_SPLIT_KINDS):
            raise KGFlatError(f"split must be one of {', '.join(_SPLIT_KINDS)}, not {self.split!r}")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise KGFlatError(f"separator must be one character, tab or space, not {self.separator!r}")
        wanted = self.wanted_columns
        if self.columns is not None and not (len(wanted) == len(set(wanted)) and len(wanted) in (3, 4)):
            raise KGFlatError(f"columns must list head, relation, tail and maybe time, not {self.columns!r}")

    @classmethod
    def of(cls, given: dict[str, Any]) -> ReadOptions:
        known = [field.name for field in fields(cls)]
        if unknown := given.keys() - known:
            raise KGFlatError(f"unknown reading option {min(unknown)!r}; choose from {', '.join(known)}")
        return cls(**given)

    @property
    def delimiter(self) -> str | None:
        return self.separator and _SEPARATOR_NAMES.get(self.separator, self.separator)

    @property
    def wanted_columns(self) -> list[str]:
        listed = self.columns.split(",") if isinstance(self.columns, str) else self.columns or []
        return [str(column).strip() for column in listed]


@dataclass(frozen=True)
class PartOptions(ReadOptions):
    """For some facts of a graph that the caller has, and whose ids it will check."""

    has_times: bool = False


def set_option(name: str, value: str) -> str:
    """Advice that reads right both for a keyword argument and for a command's option."""
    return f"set the reading option `{name}` to {value}"
