"""Tokenising, entity codes, the layout of a query, and the words and vectors by which texts are compared."""

from kgflat.text.codes import entity_targets
from kgflat.text.layout import PROMPTS, QueryLayout, Tokens
from kgflat.text.tokenizer import TextTokenizer
from kgflat.text.vectors import order_by_likeness, text_vectors
from kgflat.text.wording import Wording
from kgflat.text.words import entity_words

__all__ = [
    "PROMPTS",
    "QueryLayout",
    "TextTokenizer",
    "Tokens",
    "Wording",
    "entity_targets",
    "entity_words",
    "order_by_likeness",
    "text_vectors",
]
