"""Rows as CSV and Markdown, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Sequence

from kgflat.sweeps.results import Row
from kgflat.tables import no_formula, printable

_SPREADS = {
    "sd": "With several seeds, a figure is their mean ± their standard deviation.",
    "se": "With one seed, ± is one standard error.",
}


def columns(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def as_csv(rows: Sequence[Row]) -> str:
    writer = csv.DictWriter(text := io.StringIO(), columns(rows))
    writer.writeheader()
    writer.writerows({key: no_formula(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def as_markdown(summary: Sequence[Row], trials: Sequence[Row], split: str) -> str:
    shown = [key for key in columns(summary) if not key.endswith("spread")]
    shown = [key for key in shown if any(row.get(key) is not None for row in summary)]
    cells = [shown, *([_cell(row, key) for key in shown] for row in summary)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in cells]
    notes = [f"Scored on the {split} split."]
    notes += [note for kind, note in _SPREADS.items() if any(row["spread"] == kind for row in summary)]
    if pending := sum(row["status"] == "pending" for row in trials):
        notes.append(f"Yet to run: {pending} of {len(trials)} trials.")
    failed = [f"- `{row['trial']}`: {_escaped(row['error'])}" for row in trials if "error" in row]
    return "\n".join([*lines, "", *notes, *(["", "Failed:", "", *failed] if failed else [])])


def _cell(row: Row, key: str) -> str:
    if (value := row.get(key)) is None:
        return ""
    if f"{key}_spread" not in row:
        return _escaped(str(value))
    form = ",.0f" if isinstance(value, int) or abs(value) >= 100 else ".3f"
    return " ± ".join(format(part, form) for part in (value, row[f"{key}_spread"]) if part is not None)


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
