"""The entity trie and the searches over it. Knows a step function, not the backbone."""

from kgflat.search.beam import beam_ranks, beam_top_k
from kgflat.search.exact import exact_ranks, exact_top_k
from kgflat.search.options import Search
from kgflat.search.step import TIE, Nodes, Round, Step
from kgflat.search.trie import ListedSubtotals, Subtotals, Trie

__all__ = [
    "TIE",
    "ListedSubtotals",
    "Nodes",
    "Round",
    "Search",
    "Step",
    "Subtotals",
    "Trie",
    "beam_ranks",
    "beam_top_k",
    "exact_ranks",
    "exact_top_k",
]
