"""Tab-separated facts: one file, or a folder of splits with KG-BERT's optional id lists and texts."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from kgflat.errors import KGFlatError
from kgflat.graph.graph import SPLITS, Graph
from kgflat.graph.readers.assembly import (
    ENTITY_COLUMNS,
    RELATION_COLUMNS,
    Vocabulary,
    assemble,
    assemble_training_facts,
    split_facts,
)
from kgflat.graph.readers.headers import warn_of_unknown_headers, without_header
from kgflat.graph.readers.table import Table, excerpt, read_lines

logger = logging.getLogger(__name__)

_STEMS = {"train": ("train",), "valid": ("valid", "dev", "val", "validation"), "test": ("test",)}
_SUFFIXES = (".tsv", ".txt")
_OTHER_FORMATS = (".csv", ".gz", ".json", ".jsonl", ".nt", ".parquet", ".ttl", ".xlsx", ".zip")


def read_tsv_file(path: Path) -> Graph:
    facts = _read_splits({"train": path})
    if not facts:
        raise KGFlatError(f"{path} is empty: it has no training facts")
    return assemble_training_facts(path.stem, facts["train"])


def read_tsv_folder(folder: Path, name: str) -> Graph:
    splits = _read_splits({split: path for split in SPLITS if (path := find_split_file(folder, split))})
    entities = _read_vocabulary(folder / "entities.txt", splits.values(), ENTITY_COLUMNS)
    relations = _read_vocabulary(folder / "relations.txt", splits.values(), RELATION_COLUMNS)
    entities = replace(
        entities,
        name_by_key=_read_texts(folder / "entity2text.txt", entities),
        description_by_key=_read_texts(folder / "entity2textlong.txt", entities),
    )
    relations = replace(relations, name_by_key=_read_texts(folder / "relation2text.txt", relations))
    return assemble(name, splits, entities, relations)


def find_split_file(folder: Path, split: str) -> Path | None:
    """Refuses to choose between two files, or to pass over a split in another format."""
    named = sorted(
        path for path in folder.glob("*.*") if path.name.lower().partition(".")[0] in _STEMS[split]
    )
    readable = [path for path in named if "".join(path.suffixes).lower() in _SUFFIXES]
    if len(readable) > 1:
        raise KGFlatError(f"{folder} has both {readable[0].name} and {readable[1].name}; keep one")
    if readable:
        return readable[0]
    if unreadable := [path for path in named if path.suffix.lower() in _OTHER_FORMATS]:
        raise KGFlatError(f"cannot read {unreadable[0]}: save it as tab-separated text, in {split}.tsv")
    return None


def _read_splits(paths: dict[str, Path]) -> dict[str, Table]:
    """The splits that have facts."""
    splits = {}
    for split, path in paths.items():
        lines = read_lines(path)
        if len(lines) and len(facts := without_header(split_facts(lines, "\t"))):
            if all(cell.startswith('"') and cell.endswith('"') for cell in facts.row(0)):
                logger.warning("%s: every value is quoted, and the quotes stay part of it", facts.where(0))
            splits[split] = facts
    warn_of_unknown_headers(splits.values())
    return splits


def _read_vocabulary(id_list: Path, splits: Collection[Table], columns: Collection[int]) -> Vocabulary:
    if not id_list.exists():
        return Vocabulary.of_facts(splits, columns)
    table = read_lines(id_list).split("\t", 1, "1 column (id)")
    table.require_unique(0)
    return Vocabulary.of_ids(table.columns[0], f"listed in {id_list.name}")


def _read_texts(path: Path, vocabulary: Vocabulary) -> dict[str, str]:
    if not path.exists():
        return {}
    table = read_lines(path).split("\t", 2, "2 tab-separated columns (id, text)")
    table.require_unique(0)
    ids, texts = table.columns
    # Only a warning, because one text file often serves several subsets of a graph.
    if unused := [row for row, id_ in enumerate(ids) if id_ not in vocabulary.index_by_key]:
        logger.warning(
            "%s: %s is not %s, so its text is unused (%d of %d rows are like this)",
            table.where(unused[0]),
            excerpt(ids[unused[0]]),
            vocabulary.expected,
            len(unused),
            len(ids),
        )
    return dict(zip(ids, texts, strict=True))
