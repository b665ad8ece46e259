"""Results as text for a terminal."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kgeditor.log import Edit
from kgflat.graph import SPLITS, EditSet, Graph
from kgflat.tables import align, printable
lazy from kgeditor.methods import EditMethod

_FIGURES = {
    "succ@1": "Succ@1",
    "succ@3": "Succ@3",
    "raw_succ@1": "  unfiltered Succ@1",
    "reworded_succ@1": "  Succ@1 in other words",
    "unseen_rewording_succ@1": "    of a kind that training never had",
    "inverse_succ@1": "  Succ@1 from the other end",
    "rk@3": "RK@3",
    "raw_rk@3": "  unfiltered",
    "same_entity_rk@3": "  on queries that share an entity with the edit",
    "same_relation_rk@3": "  on queries that share its relation",
    "prediction_rk@3": "  on the best answers outside the training facts",
    "er_roc": "ER_roc",
    "rk_roc": "RK_roc",
}
_MOST_SHOWN = 10  # edits that took; those that did not are all shown


def edit_set(run: Path, edits: EditSet) -> tuple[dict[str, Any], str]:
    sizes = {name: len(getattr(edits, name)) for name in (*SPLITS, "train_locality", "test_locality")}
    found = {name: edits.origin[name] for name in ("base_mrr", "frequency_mrr") if name in edits.origin}
    lines = [
        f"{run} holds {printable(edits.label)} and its base model.",
        "Edits: {train:,} train, {valid:,} valid, {test:,} test.".format(**sizes),
        "Locality queries: {train_locality:,} train, {test_locality:,} test.".format(**sizes),
    ]
    if found:
        lines.append(
            "Validation MRR: {base_mrr:.4f}, and {frequency_mrr:.4f} by answer frequency.".format(**found)
        )
    hashes = {"edit_set_hash": edits.content_hash(), "base_model_hash": edits.origin["base"]}
    return {"edit_set": edits.label, "rebuilt": edits.rebuilt} | sizes | found | hashes, "\n".join(lines)


def editor(method: EditMethod) -> tuple[dict[str, Any], str]:
    about: dict[str, Any] = {"method": method.key, "parameters": method.trained_parameters}
    about |= {name: method.provenance[name] for name in ("steps", "seconds")}
    text = "Saved the {method} editor: {parameters:,} parameters, in {seconds:.0f} seconds."
    return about, text.format(**about)


def scores(report: dict[str, Any]) -> str:
    rows = [["", "", "Queries", ""]]
    for key, label in _FIGURES.items():
        error, queries = report["standard_errors"].get(key), report["queries"][key]
        value = "none" if report[key] is None else f"{report[key]:.4f}"
        rows.append([value, "" if error is None else f"± {error:.4f}", f"{queries:,}", label])
    protocol = "Filtered ranks" if report["protocol"] == "filtered" else "Unfiltered ranks, one direction"
    doubt = "Not exact: the node budget left {inexact_ranks:,} ranks open.".format(**report)
    return "\n".join(
        [
            printable(
                "{name} on {edit_set}: {edits:,} {split} edits, {batch_size} at a time".format(**report)
            ),
            *align(rows),
            "",
            f"{protocol}; ± is one standard error.",
            *[doubt] * (report["inexact_ranks"] > 0),
            "{ms_per_edit:.0f} ms an edit; {parameters:,} trained parameters.".format(**report),
            "Edit set {edit_set_hash:.12}, base model {base_model_hash:.12}.".format(**report),
        ]
    )


def edits(results: Sequence[Edit], graph: Graph, strict: bool) -> str:
    took, failed = ([edit for edit in results if edit.took == wanted] for wanted in (True, False))
    lines, names = [], dict(zip(graph.entities, graph.entity_names, strict=True))
    for edit in (*(took if len(took) <= _MOST_SHOWN else ()), *failed):
        place = f" ({edit.source})" * bool(edit.source)
        lines.append(printable(f"Edit {edit.id}: {edit}" if edit.took else f"Did not take{place}: {edit}"))
        rows = [["Rank before", "After", "Answer"]]
        for check in edit.checks:
            head, relation, tail = check.fact[:3]
            # An entity that a refused file would have added is in no graph.
            head, tail = names.get(head, head), names.get(tail, tail)
            asked = (
                f"{tail} for ({head}, {relation}, ?)"
                if check.direction == "tail"
                else f"{head} for (?, {relation}, {tail})"
            )
            rows.append([*check.ranks_as_text(), asked])
        lines += [f"  {row}" for row in align(rows)] if edit.checks else []
    if failed and strict:
        return "\n".join([*lines, f"{count(failed)} did not take, so none was stored."])
    ending = f"; {len(failed):,} did not take." if failed else "."
    return "\n".join([*lines, f"Stored {count(took)}{ending}"])


def log(entries: Sequence[Edit], graph: Graph, has_unlogged: bool) -> str:
    names = dict(zip(graph.entities, graph.entity_names, strict=True))

    def described(edit: Edit) -> str:
        ends: dict[str, Any] = {
            end: f"{names[id_]} [{id_}]"
            for end in ("head", "tail", "old", "new")
            if (id_ := getattr(edit, end)) is not None and names[id_] != id_
        }
        return str(replace(edit, **ends)) + f"  # {edit.note}" * bool(edit.note)

    rows = [[str(edit.id), str(edit.made), described(edit)] for edit in entries]
    lines = align([["Id", "Made", "Edit"], *rows]) if rows else ["The log is empty."]
    if has_unlogged:
        lines.append("The model was saved with a benchmark's edits, which no log lists.")
    return "\n".join(lines)


def undone(entries: Sequence[Edit]) -> str:
    shown = [printable(f"Edit {edit.id}: {edit}") for edit in entries] if len(entries) <= _MOST_SHOWN else []
    return "\n".join([*shown, f"Undid {count(entries)}."])


def as_json(edit: Edit) -> dict[str, Any]:
    return edit.record() | {"took": edit.took, "checks": [check._asdict() for check in edit.checks]}


def count(entries: Sequence[Edit]) -> str:
    return f"{len(entries):,} edit{'s' * (len(entries) != 1)}"
