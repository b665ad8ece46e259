"""A file of facts in any format, or a folder of such files with KG-BERT's optional id lists and texts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kgflat.errors import KGFlatError
from kgflat.graph.graph import Graph, TextField
from kgflat.graph.options import ReadOptions
from kgflat.graph.readers.assembly import Vocabulary, assemble
from kgflat.graph.readers.columns import fact_columns
from kgflat.graph.readers.delimited import read_delimited, unquoted
from kgflat.graph.readers.headers import below_header, require_same_header
from kgflat.graph.readers.rdf import RdfReader
from kgflat.graph.readers.records import read_json_lines, read_parquet
from kgflat.graph.readers.table import Table, read_lines, read_text
from kgflat.graph.readers.texts import mapping_table, with_side_table

_JSON_LINES = (".jsonl", ".ndjson", ".json")
_PARQUET = (".parquet", ".pq")
_RDF = (".nt", ".ttl", ".n3")
_SUFFIXES = (".tsv", ".txt", ".csv", *_JSON_LINES, *_PARQUET, *_RDF)
_UNREADABLE = (
    *(".xlsx", ".xls", ".ods"),
    *(".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst"),
    *(".rdf", ".owl", ".xml", ".nq", ".trig", ".jsonld"),
)
_SPLIT_STEMS = {"train": ("train",), "valid": ("valid", "dev", "val", "validation"), "test": ("test",)}
_TEXT_STEMS: dict[TextField, str] = {
    "entity_names": "entity2text",
    "entity_descriptions": "entity2textlong",
    "relation_names": "relation2text",
}


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def _suffix(path: Path) -> str:
    suffix = _uncompressed(path).suffix.lower()
    if suffix in _UNREADABLE:
        raise KGFlatError(f"cannot read {path}: save it as TSV, CSV, JSONL, Parquet, N-Triples or Turtle")
    return suffix


def read_table(path: Path, options: ReadOptions, least_width: int, known: Iterable[str] = ()) -> Table:
    """`known` are ids with which a row may start, by which stray quotes are noticed."""
    if _suffix(path) in _JSON_LINES:
        return read_json_lines(path).without_empty_rows()
    if _suffix(path) in _PARQUET:
        return read_parquet(path).without_empty_rows()
    return read_delimited(path, options, least_width, known)


def read_file(path: Path, options: ReadOptions) -> Graph:
    """With every fact in training."""
    return _read_splits(_uncompressed(path).stem, {"train": path}, options)


def read_folder(folder: Path, name: str, options: ReadOptions) -> Graph | None:
    """None if the folder has no file of training facts."""
    paths = {split: path for split, stems in _SPLIT_STEMS.items() if (path := _find_file(folder, stems))}
    if "train" not in paths:
        return None
    entities, relations = (_listed(folder / file, options) for file in ("entities.txt", "relations.txt"))
    return _read_splits(name, paths, options, entities, relations)


def _read_splits(
    name: str,
    paths: Mapping[str, Path],
    options: ReadOptions,
    entities: Vocabulary | None = None,
    relations: Vocabulary | None = None,
) -> Graph:
    rdf = RdfReader(options.language)
    splits: dict[str, Table] = {}
    headed: list[Table] = []
    for split, path in paths.items():  # training comes first
        if _suffix(path) in _RDF:
            splits[split] = rdf.facts(path, is_turtle=_suffix(path) != ".nt")
        else:
            table = read_table(path, options, 3)
            if options.header and table.labels is None and len(table):
                headed.append(table := below_header(table, options, first_number=1))
                require_same_header(table, headed[0])
            splits[split] = fact_columns(table, options, splits.get("train"))
        if not len(splits["train"]):
            raise KGFlatError(f"{path} is empty: it has no training facts")
    return rdf.with_texts(assemble(name, splits, options, entities, relations))


def _find_file(folder: Path, stems: Sequence[str]) -> Path | None:
    """Refuses to choose between two files, or to pass over one in a format that cannot be read."""
    named = sorted(path for path in folder.glob("*.*") if path.name.lower().partition(".")[0] in stems)
    readable = [path for path in named if "".join(_uncompressed(path).suffixes).lower() in _SUFFIXES]
    # Benchmarks often keep their sources, or other data of the same name, beside the plain files.
    readable = [path for path in readable if path.suffix.lower() in (".tsv", ".txt")] or readable
    if len(readable) > 1:
        raise KGFlatError(f"{folder} has both {readable[0].name} and {readable[1].name}; keep one")
    for path in [] if readable else named:
        _suffix(path)
    return next(iter(readable), None)


def _listed(path: Path, options: ReadOptions) -> Vocabulary | None:
    if not path.exists():
        return None
    table = read_lines(path).split("\t", 1, "1 column (id)")
    if options.quotes:
        table = replace(table, columns=[unquoted(table.columns[0])])
    table.require_unique(0)
    table.require_short(0, "characters in an id or a name")
    return Vocabulary.listed(table.columns[0], table.columns[0], f"listed in {path.name}")


def with_side_file(graph: Graph, field: TextField, path: Path, options: ReadOptions) -> Graph:
    ids = graph.relations if field == "relation_names" else graph.entities
    table = mapping_table(read_text(path), f"{path}, entry", ids) if _suffix(path) == ".json" else None
    return with_side_table(graph, field, table or read_table(path, replace(options, separator=None), 2, ids))


def with_folder_texts(graph: Graph, folder: Path, options: ReadOptions) -> Graph:
    for field, stem in _TEXT_STEMS.items():
        if path := _find_file(folder, [stem]):
            graph = with_side_file(graph, field, path, options)
    return graph
