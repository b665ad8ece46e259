"""N-Triples and Turtle. Links between IRIs are facts; labels and comments are names and descriptions."""

import logging
from collections import Counter
from pathlib import Path

import polars as pl
lazy import pyoxigraph as rdf

from kgflat.errors import KGFlatError, first_line
from kgflat.graph.graph import Graph, TextField
from kgflat.graph.limits import require_within
from kgflat.graph.readers.table import Table, read_text
from kgflat.graph.readers.texts import with_texts

logger = logging.getLogger(__name__)

# For relative IRIs. Not the file's own place, or moving it would change the ids and so the split.
_BASE = "file:///"
# The best first.
_NAMES = (
    "http://www.w3.org/2000/01/rdf-schema#label",
    "http://www.w3.org/2004/02/skos/core#prefLabel",
    "http://schema.org/name",
    "https://schema.org/name",
    "http://xmlns.com/foaf/0.1/name",
)
_DESCRIPTIONS = (
    "http://www.w3.org/2000/01/rdf-schema#comment",
    "http://www.w3.org/2004/02/skos/core#definition",
    "http://schema.org/description",
    "https://schema.org/description",
    "http://purl.org/dc/terms/description",
)


class RdfReader:
    """Gathers texts over all of a graph's files, since one file may label another's entities."""

    def __init__(self, language: str) -> None:
        self._language = language.lower()
        # By the predicates of that kind of text, then by IRI: the best so far, after its rank.
        self._best: dict[tuple[str, ...], dict[str, tuple[int, str, int, str]]] = {
            _NAMES: {},
            _DESCRIPTIONS: {},
        }
        self._place = ""

    def facts(self, path: Path, is_turtle: bool) -> Table:
        columns: tuple[list[str], ...] = ([], [], [])
        skipped: Counter[str] = Counter()
        shared: dict[str, str] = {}  # one string for each IRI
        syntax = rdf.RdfFormat.TURTLE if is_turtle else rdf.RdfFormat.N_TRIPLES
        try:
            # Lenient, because published dumps hold IRIs that are not quite valid.
            for quad in rdf.parse(read_text(path), syntax, base_iri=_BASE, lenient=True):
                head, relation, tail = quad.subject, quad.predicate.value, quad.object
                if not isinstance(head, rdf.NamedNode) or not isinstance(tail, rdf.NamedNode | rdf.Literal):
                    skipped["with a blank node or a quoted triple"] += 1
                elif isinstance(tail, rdf.NamedNode):
                    for column, iri in zip(columns, (head.value, relation, tail.value), strict=True):
                        column.append(shared.setdefault(iri, iri))
                elif not self._offer(head.value, relation, tail.value.strip(), tail.language or ""):
                    skipped["whose value is a literal but no label or comment"] += 1
        except SyntaxError as error:
            raise KGFlatError(
                f"{path}, line {error.lineno}: not {syntax.name}: {first_line(error)}"
            ) from None
        require_within("characters in an id or a name", max(map(len, shared), default=0), path)
        for kind, count in skipped.items():
            logger.warning("%s: skipped %d statements %s", path, count, kind)
        self._place = f"{path}, text"
        return Table.of(f"{path}, fact", [pl.Series(column, dtype=pl.String) for column in columns])

    def _offer(self, iri: str, predicate: str, text: str, language: str) -> bool:
        """Whether the predicate gives a text. The wanted language wins, then none, English and the others."""
        for predicates, best in self._best.items():
            if predicate in predicates:
                language = language.lower()
                main = language.partition("-")[0]
                fits = [
                    language == self._language,
                    main == self._language.partition("-")[0],
                    not main,
                    main == "en",
                ]
                offer = ([*fits, True].index(True), language, predicates.index(predicate), text)
                if text:
                    best[iri] = min(offer, best.get(iri, offer))
                return True
        return False

    def with_texts(self, graph: Graph) -> Graph:
        fields: dict[TextField, tuple[str, ...]] = {
            "entity_names": _NAMES,
            "relation_names": _NAMES,
            "entity_descriptions": _DESCRIPTIONS,
        }
        for field, predicates in fields.items():
            if best := self._best[predicates]:
                iris, texts = (
                    pl.Series(list(best)).str.normalize("NFC"),
                    [offer[-1] for offer in best.values()],
                )
                table = Table.of(self._place, [iris, pl.Series(texts)]).filter(iris.is_first_distinct())
                graph = with_texts(graph, field, table)
        return graph
