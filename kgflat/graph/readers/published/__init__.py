"""KGEditor's published layout of edit sets."""

from kgflat.graph.readers.published.reader import is_published, read_published
from kgflat.graph.readers.published.writer import write_published

__all__ = ["is_published", "read_published", "write_published"]
