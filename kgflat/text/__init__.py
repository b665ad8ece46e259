"""Tokenising, entity codes and the layout of a query."""

from kgflat.text.codes import entity_targets
from kgflat.text.layout import PROMPTS, QueryLayout, Tokens
from kgflat.text.tokenizer import TextTokenizer

__all__ = ["PROMPTS", "QueryLayout", "TextTokenizer", "Tokens", "entity_targets"]
