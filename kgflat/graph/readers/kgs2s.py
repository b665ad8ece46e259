"""The KG-S2S layout: numbered entities and relations, in files that start with their row count."""

from dataclasses import replace
from pathlib import Path

from kgflat.errors import KGFlatError
from kgflat.graph.graph import SPLITS, Graph
from kgflat.graph.readers.assembly import Vocabulary, assemble, split_facts
from kgflat.graph.readers.table import Table, excerpt, read_lines

TRAIN_FILE = "train2id.txt"


def read_kgs2s(folder: Path, name: str) -> Graph:
    entities = _read_vocabulary(folder, "entity")
    relations = _read_vocabulary(folder, "relation")
    splits = {}
    for split in SPLITS:
        path = folder / f"{split}2id.txt"
        if path.exists() and len(lines := _read_counted_lines(path)):
            facts = split_facts(lines, separator=None)
            # The files have OpenKE's order: head, tail, relation.
            splits[split] = facts.select((0, 2, 1, 3)[: len(facts.columns)])
    return assemble(name, splits, entities, relations)


def _read_counted_lines(path: Path) -> Table:
    lines = read_lines(path)
    if not len(lines):
        raise KGFlatError(f"{path} is empty, but must start with its row count")
    count = lines.columns[0][0].strip()
    if not count.isdecimal():
        raise lines.error(0, f"expected the file's row count, but found {excerpt(count)}")
    if int(count) != len(lines) - 1:
        raise lines.error(0, f"the row count is {count}, but {len(lines) - 1} rows follow")
    return lines.without_first_row()


def _read_vocabulary(folder: Path, kind: str) -> Vocabulary:
    table = _read_counted_lines(folder / f"{kind}2id.txt").split(
        "\t", 2, "2 tab-separated columns (id, number)"
    )
    table.require_unique(0)
    table.require_unique(1)
    index_by_number = {str(index): index for index in range(len(table))}
    expected = f"among the {kind} numbers, 0 to {len(table) - 1}"
    rows_by_number = table.look_up(1, index_by_number, expected).argsort().tolist()
    vocabulary = Vocabulary(tuple(table.columns[0][row] for row in rows_by_number), index_by_number, expected)
    return replace(
        vocabulary,
        name_by_key=_read_texts(folder / f"{kind}id2name.txt", vocabulary),
        description_by_key=_read_texts(folder / f"{kind}id2description.txt", vocabulary),
    )


def _read_texts(path: Path, vocabulary: Vocabulary) -> dict[str, str]:
    if not path.exists():
        return {}
    table = _read_counted_lines(path).split("\t", 2, "2 tab-separated columns (number, text)")
    table.require_unique(0)
    vocabulary.indices(table, 0)  # refuses a number that is out of range
    return dict(zip(*table.columns, strict=True))
