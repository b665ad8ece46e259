"""Accumulating edits: the key space that selects a query's slots, and the values that they hold."""
