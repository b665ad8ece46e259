"""Results as text for a terminal."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kgflat.tables import align, printable
lazy from kgflat.models import Prediction, RelationPrediction, Suggestion

_FIGURES = {"mrr": "MRR", "hits@1": "Hits@1", "hits@3": "Hits@3", "hits@10": "Hits@10"}


def kept_model(run: Path, kept: dict[str, Any]) -> str:
    step, figures = kept["step"], kept["validation"]
    if figures is None:
        return f"Saved {run}: the last model, at step {step}, since there was nothing to validate on."
    which = f"step {step}" if step else "the evidence alone, which the network did not improve on"
    mrr = f"MRR {_figure(figures, 'mrr')} to rank {figures['rank_cap']}"
    return f"Saved {run}: {which}, with {mrr} on a validation sample (test facts not filtered)."


def evaluation(report: dict[str, Any], by_relation: bool) -> str:
    figures = [key for key in _FIGURES if key in report]

    def row(label: str, values: dict[str, Any]) -> list[str]:
        return [*(_figure(values, key) for key in figures), f"{values['queries']:,}", label]

    rows = [[*(_FIGURES[key] for key in figures), "Queries", ""]]
    for label, part in (("whole model", report), ("evidence alone", report.get("evidence_alone"))):
        if part is not None:
            groups = [(f"{end}s", values) for end, values in part["by_direction"].items()]
            groups += part["by_relation"].items() if by_relation else []
            rows += [row(label, part), *(row(f"  {name}", values) for name, values in groups)]
    notes = [f"Filtered ranks of {report['candidates']}, with ties counted against the answer."]
    if (cap := report["rank_cap"]) is None:
        notes.append("No rank cap.")
    else:
        notes.append(
            f"Ranks past {cap} are misses; uncapped, the MRR is at most {report['mrr_upper_bound']:.4f}."
        )
    for label, part in (("", report), (" by the evidence alone", report.get("evidence_alone", {}))):
        if count := part.get("inexact_queries"):
            notes.append(
                f"Not exact: the node budget left {count:,} ranks{label} open, which count as at worst."
            )
    if "mrr_se" in report:
        notes.append("A random sample: ± is one standard error.")
    if report["skipped_facts"]:
        notes.append(f"Left out {report['skipped_facts']:,} facts that are repeats or are in training.")
    return "\n".join([*align(rows), "", *notes])


def predictions(query: Sequence[str | None], answers: Sequence[Prediction | RelationPrediction]) -> str:
    rows = [["Probability", "Score", "", "Answer"]]
    for id_, name, log_probability, known in answers:
        rows.append(
            [f"{math.exp(log_probability):.4f}", f"{log_probability:.3f}", "known" * known, _label(id_, name)]
        )
    return "\n".join(
        [printable(f"({', '.join('?' if part is None else part for part in query)})"), *align(rows)]
    )


def completions(records: Sequence[dict[str, Any]]) -> str:
    rows = [["Query", "Asked", "Rank", "Score", "", "Fact"]]
    for each in records:
        head, tail = (_label(each[end], each[f"{end}_name"]) for end in ("head", "tail"))
        fact = ", ".join(filter(None, [head, each["relation"], tail, each.get("time")]))
        place = [str(each["query"]), each["asked"], str(each["rank"] or "")]
        rows.append([*place, f"{each['score']:.3f}", "known" * each["known"], f"({fact})"])
    return "\n".join(align(rows))


def suggestions(facts: Sequence[Suggestion]) -> str:
    rows = [["Score", "Fact"]]
    for fact in facts:
        head, tail = _label(fact.head, fact.head_name), _label(fact.tail, fact.tail_name)
        rows.append([f"{fact.score:.2f}", f"({head}, {fact.relation}, {tail})"])
    return "\n".join(align(rows)) if facts else "The queries that were searched have no new answer."


def with_doubt(text: str, exact: bool) -> str:
    return text if exact else f"{text}\nNot exact: better answers may exist."


def score(log_probability: float) -> str:
    return (
        f"log p(tail | head, relation) = {log_probability:.4f} (probability {math.exp(log_probability):.4g})"
    )


def _label(id_: str, name: str) -> str:
    return name if name == id_ else f"{name} [{id_}]"


def _figure(values: dict[str, Any], key: str) -> str:
    error = values.get(f"{key}_se")
    return f"{values[key]:.4f}" + ("" if error is None else f" ± {error:.4f}")
