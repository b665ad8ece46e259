"""Settings that a `with` block gives to one object, and that other threads do not see."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar


class Scoped[Value]:
    def __init__(self, name: str) -> None:
        self._values: ContextVar[Mapping[int, Value]] = ContextVar(name)

    def of(self, owner: object) -> Value | None:
        return self._values.get({}).get(id(owner))

    @contextmanager
    def given(self, owner: object, value: Value) -> Iterator[None]:
        token = self._values.set({**self._values.get({}), id(owner): value})
        try:
            yield
        finally:
            self._values.reset(token)
