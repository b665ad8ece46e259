"""The largest input that the readers take. Each limit is far above real use."""

from kgflat.errors import KGFlatError

LIMITS = {
    "characters in an id or a name": 10_000,
    "characters in a description": 1_000_000,
    "characters in a line": 4_000_000,
    "characters in a file": 8_000_000_000,
    "columns": 1_000,
    "rows": 50_000_000,
    "facts": 50_000_000,
    "entities": 20_000_000,
    "relations": 100_000,
}


def require_within(what: str, count: int, where: object) -> None:
    if count > LIMITS[what]:
        raise KGFlatError(f"{where}: past the limit of {LIMITS[what]:,} {what}")
