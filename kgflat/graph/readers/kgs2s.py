"""OpenKE's and KG-S2S's layout: numbered entities and relations, in files that start with a row count."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from kgflat.errors import KGFlatError
from kgflat.graph.graph import SPLITS, Graph, TextField
from kgflat.graph.options import ReadOptions
from kgflat.graph.readers.assembly import Vocabulary, assemble
from kgflat.graph.readers.table import Table, excerpt, read_lines
from kgflat.graph.readers.texts import with_texts

TRAIN_FILE = "train2id.txt"


def read_kgs2s(folder: Path, name: str, options: ReadOptions) -> Graph:
    entities = _read_vocabulary(folder, "entity")
    relations = _read_vocabulary(folder, "relation")
    splits = {}
    for split in SPLITS:
        path = folder / f"{split}2id.txt"
        if path.exists() and len(lines := _read_counted_lines(path)):
            splits[split] = _split_facts(lines)
    graph = assemble(name, splits, options, entities, relations)
    text_files: dict[TextField, tuple[str, Vocabulary]] = {
        "entity_names": ("entityid2name.txt", entities),
        "entity_descriptions": ("entityid2description.txt", entities),
        "relation_names": ("relationid2name.txt", relations),
    }
    for field, (file, vocabulary) in text_files.items():
        if (folder / file).exists():
            texts = _read_counted_lines(folder / file).split(
                "\t", 2, "2 tab-separated columns (number, text)"
            )
            texts.require_unique(0)
            vocabulary.indices(texts, 0)  # refuses a number that is out of range
            graph = with_texts(graph, field, texts, vocabulary.keys)
    return graph


def _split_facts(lines: Table) -> Table:
    """The files have head, tail, relation and maybe a time, in that order."""
    lines = replace(lines, columns=[lines.columns[0].str.strip_chars().str.replace_all(r"\s{2,}|\t", " ")])
    if lines.columns[0][0].count(" ") == 3:
        return lines.split(" ", 4, f"4 space-separated columns like line {lines.numbers[0]}").select(
            (0, 2, 1, 3)
        )
    return lines.split(" ", 3, "3 space-separated columns").select((0, 2, 1))


def _read_counted_lines(path: Path) -> Table:
    lines = read_lines(path)
    if not len(lines):
        raise KGFlatError(f"{path} is empty, but must start with its row count")
    count = lines.columns[0][0].strip()
    if not count.isdecimal() or len(count) > 18:
        raise lines.error(0, f"expected the file's row count, but found {excerpt(count)}")
    if int(count) != len(lines) - 1:
        raise lines.error(0, f"the row count is {count}, but {len(lines) - 1} rows follow")
    return lines.from_row(1)


def _read_vocabulary(folder: Path, kind: str) -> Vocabulary:
    lines = _read_counted_lines(folder / f"{kind}2id.txt")
    # Some of OpenKE's files have a space before the number.
    lines = replace(lines, columns=[lines.columns[0].str.replace(r"^([^\t]*) (\d+\s*)$", "$1\t$2")])
    table = lines.split("\t", 2, "2 tab-separated columns (id, number)")
    table.require_unique(0)
    table.require_unique(1)
    table.require_short(0, "characters in an id or a name")
    numbers = pl.int_range(len(table), eager=True).cast(pl.String)
    expected = f"among the {kind} numbers, 0 to {len(table) - 1}"
    return Vocabulary.listed(
        table.columns[0][table.look_up(1, numbers, expected).argsort()], numbers, expected
    )
