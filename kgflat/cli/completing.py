"""Answers facts that lack a head, a relation, a tail or nothing, as the rows of one table."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tqdm import tqdm

from kgflat.errors import KGFlatError
from kgflat.graph import Graph
lazy from kgflat.models import LinkPredictor

_QUERIES_AT_ONCE = 256


class Query(NamedTuple):
    head: str | None
    relation: str | None
    tail: str | None
    time: str | None

    @property
    def asked(self) -> str:
        """The part that it lacks, or "fact" if it is to be scored as it stands."""
        blank = [name for name, part in zip(self._fields[:3], self, strict=False) if part is None]
        if len(blank) > 1:
            raise KGFlatError(
                f"a query needs two of head, relation and tail, and has no {' or '.join(blank)}"
            )
        return blank[0] if blank else "fact"

    def in_ids(self, graph: Graph) -> Query:
        """The same query, checked."""
        asked, tick = self.asked, graph.tick(self.time)
        return Query(
            None if asked == "head" else graph.entities[graph.entity_index(str(self.head))],
            None if asked == "relation" else graph.relations[graph.relation_index(str(self.relation))],
            None if asked == "tail" else graph.entities[graph.entity_index(str(self.tail))],
            graph.timeline.format(tick) if graph.timeline else None,
        )


class Settings(NamedTuple):
    k: int
    candidates: list[str] | None
    include_known: bool


def columns(graph: Graph) -> dict[str, type]:
    """Each row is a whole fact, in ids and in names."""
    fact = ["head", "relation", "tail", *["time"] * bool(graph.timeline)]
    texts = dict.fromkeys([*fact, "head_name", "relation_name", "tail_name"], str)
    return {"query": int, "asked": str, "rank": int, **texts, "score": float, "known": bool, "exact": bool}


def is_exact(results: Sequence[object]) -> bool:
    """A user's own predictor may return plain lists."""
    return getattr(results, "exact", True)


def complete(model: LinkPredictor, queries: Sequence[Query], settings: Settings) -> Iterator[list[object]]:
    """The rows for queries in ids, in their order. Queries are numbered from 1."""
    graph = model.graph
    with tqdm(desc="Answering", total=len(queries), unit=" queries", leave=False, delay=1) as bar:
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            batch = queries[start : start + _QUERIES_AT_ONCE]
            for number, (query, answers) in enumerate(
                zip(batch, _answers(model, batch, settings), strict=True), start + 1
            ):
                for rank, (answer, score, known, exact) in enumerate(answers, start=1):
                    head, relation, tail = (answer if part is None else part for part in query[:3])
                    yield [
                        *(number, query.asked, None if query.asked == "fact" else rank),
                        *(head, relation, tail, *[query.time] * bool(graph.timeline)),
                        graph.entity_names[graph.entity_index(head)],
                        graph.relation_names[graph.relation_index(relation)],
                        graph.entity_names[graph.entity_index(tail)],
                        *(score, known, exact),
                    ]
            bar.update(len(batch))


def _answers(
    model: LinkPredictor, queries: Sequence[Query], settings: Settings
) -> list[list[tuple[str, float, bool, bool]]]:
    """For each query, the id, score, `known` and `exact` of its answers."""
    k, candidates, include_known = settings
    ends, pairs, facts = (
        [query for query in queries if query.asked in kinds]
        for kinds in (("head", "tail"), ("relation",), ("fact",))
    )
    entities = model.predict_batch(ends, k=k, candidates=candidates, include_known=include_known)
    relations = model.predict_relations_batch(
        [(head, tail, time) for head, _, tail, time in pairs], k=k, include_known=include_known
    )
    ranked: list[Sequence[tuple[str, str, float, bool]]] = [*entities, *relations]
    found = {
        query: [(id_, score, known, is_exact(answers)) for id_, _, score, known in answers]
        for query, answers in zip([*ends, *pairs], ranked, strict=True)
    }
    scored = zip(facts, model.score(facts), model.are_known(model.graph.encode(facts)).tolist(), strict=True)
    found |= {fact: [("", score, known, True)] for fact, score, known in scored}
    return [found[query] for query in queries]
