"""Where a graph becomes too large for a pass over all its entities at every training step."""

LARGE_ENTITIES = 80_000


def is_large(entities: int) -> bool:
    return entities > LARGE_ENTITIES
