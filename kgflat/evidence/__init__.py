"""What the training graph says about a query. Of text it knows only numbers, and of the backbone nothing."""

from kgflat.evidence.likeness import Traits
from kgflat.evidence.model import Evidence

__all__ = ["Evidence", "Traits"]
