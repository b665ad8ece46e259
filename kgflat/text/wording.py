"""The text by which a query names its entity."""

from typing import NamedTuple


class Wording(NamedTuple):
    name: str
    description: str = ""
