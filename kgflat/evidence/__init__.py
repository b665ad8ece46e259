"""What the training graph says about a query. Knows neither text nor the backbone."""

from kgflat.evidence.model import Evidence

__all__ = ["Evidence"]
