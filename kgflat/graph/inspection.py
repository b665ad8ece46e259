"""What to know about a graph before training on it, as data and as text."""

from collections import Counter
from typing import Any

import numpy as np

from kgflat.graph.graph import SPLITS, Facts, Graph
from kgflat.graph.overlap import describe_overlap
from kgflat.graph.queries import distinct
from kgflat.tables import align, printable

_CARDINALITIES = ("1-1", "1-N", "N-1", "N-N")
_MANY = 1.5  # the customary threshold on the mean number of answers to a query
_MAX_SHARED_NAMES = 10
_MAX_SHOWN_IDS = 5
_OVERLAP_LABELS = {
    "duplicates": "Repeats within the split",
    "in_train": "Facts also in training",
    "in_valid": "Facts also in validation",
    "mirrored_in_train": "Facts mirrored in training, same relation",
    "reversed_in_train": "Facts reversed in training, any relation",
    "unseen_entities": "Entities unseen in training",
    "unseen_relations": "Relations unseen in training",
    "facts_with_unseen": "Facts with an unseen entity or relation",
}


def inspect_graph(graph: Graph) -> dict[str, Any]:
    """Sizes, relation cardinalities, shared names and overlap between splits, ready for JSON."""
    overlap = describe_overlap(graph)
    relations = _describe_relations(graph)
    cardinalities = Counter(relation["cardinality"] for relation in relations)
    return {
        "name": graph.name,
        "entities": len(graph.entities),
        "described_entities": sum(map(bool, graph.entity_descriptions)),
        "relations": len(graph.relations),
        "facts": {split: len(graph.split(split)) for split in SPLITS},
        "times": _describe_times(graph),
        "directions": list(graph.directions),
        "cardinalities": {cardinality: cardinalities[cardinality] for cardinality in _CARDINALITIES},
        "by_relation": relations,
        "shared_names": _describe_shared_names(graph),
        "overlap": overlap,
        "mirrored_share": {
            kind: overlap["test"][key] / len(graph.test) if len(graph.test) else None
            for kind, key in (("same_relation", "mirrored_in_train"), ("any_relation", "reversed_in_train"))
        },
    }


def _all_facts(graph: Graph) -> Facts:
    return np.concatenate([graph.split(split) for split in SPLITS])


def _describe_times(graph: Graph) -> dict[str, Any] | None:
    if graph.timeline is None:
        return None
    every = _all_facts(graph)[:, 3]
    dated = every[every != graph.timeline.undated]
    ticks = np.unique(dated).tolist()
    first, last = graph.timeline.format(ticks[0]), graph.timeline.format(ticks[-1])
    return {"distinct": len(ticks), "first": first, "last": last, "undated": len(every) - len(dated)}


def _describe_relations(graph: Graph) -> list[dict[str, Any]]:
    """Cardinalities count the distinct triples of all splits, whatever their times."""
    facts = _all_facts(graph)

    def count_relations(relations: Facts) -> list[int]:
        counts: list[int] = np.bincount(relations, minlength=len(graph.relations)).tolist()
        return counts

    pairs, heads, tails = (
        count_relations(distinct(facts[:, columns])[:, 0]) for columns in ([1, 0, 2], [1, 0], [1, 2])
    )
    sizes = {split: count_relations(graph.split(split)[:, 1]) for split in SPLITS}
    described = []
    for index, relation in enumerate(graph.relations):
        heads_per_tail = pairs[index] / max(tails[index], 1)
        tails_per_head = pairs[index] / max(heads[index], 1)
        cardinality = "-".join("N" if mean >= _MANY else "1" for mean in (heads_per_tail, tails_per_head))
        described.append(
            {
                "relation": relation,
                "name": graph.relation_names[index],
                "cardinality": cardinality if pairs[index] else None,
                "heads_per_tail": round(heads_per_tail, 2),
                "tails_per_head": round(tails_per_head, 2),
                "facts": {split: sizes[split][index] for split in SPLITS},
            }
        )
    return described


def _describe_shared_names(graph: Graph) -> dict[str, Any]:
    counts = Counter(graph.entity_names)
    shared = [name for name, count in counts.most_common() if count > 1]
    most_shared: dict[str, list[str]] = {name: [] for name in shared[:_MAX_SHARED_NAMES]}
    for entity, name in zip(graph.entities, graph.entity_names, strict=True):
        if name in most_shared:
            most_shared[name].append(entity)
    return {
        "names": len(shared),
        "entities": sum(counts[name] for name in shared),
        "most_shared": [{"name": name, "entities": entities} for name, entities in most_shared.items()],
    }


def render(report: dict[str, Any]) -> str:
    """An `inspect_graph` report as plain text for `print`, with control characters escaped."""
    sections = (_summary, _overlap_table, _shared_name_list, _relation_table)
    return "\n\n".join("\n".join(map(printable, section(report))) for section in sections)


def _summary(report: dict[str, Any]) -> list[str]:
    times = report["times"]
    span = f"{times['distinct']:,}, from {times['first']} to {times['last']}" if times else "none"
    if times and times["undated"]:
        span += f"; {times['undated']:,} facts have none"
    cardinalities = ", ".join(f"{kind}: {count}" for kind, count in report["cardinalities"].items())
    facts = ", ".join(f"{count:,} {split}" for split, count in report["facts"].items())
    return [
        f"Graph       {report['name']}",
        f"Entities    {report['entities']:,} ({report['described_entities']:,} with a description)",
        f"Relations   {report['relations']:,} ({cardinalities})",
        f"Facts       {facts}",
        f"Times       {span}",
        f"Directions  {', '.join(report['directions'])}",
    ]


def _overlap_table(report: dict[str, Any]) -> list[str]:
    splits = [report["overlap"][split] for split in SPLITS]
    rows = [
        [*(f"{counts[key]:,}" if key in counts else "-" for counts in splits), label]
        for key, label in _OVERLAP_LABELS.items()
    ]
    lines = align([[*SPLITS, "Overlap"], *rows])
    if report["facts"]["test"]:
        same, other = report["mirrored_share"].values()
        lines.append(
            f"Test facts mirrored in training: {same:.1%} under the same relation, {other:.1%} under any"
        )
    return lines


def _shared_name_list(report: dict[str, Any]) -> list[str]:
    shared = report["shared_names"]
    lines = [f"Shared names: {shared['names']:,}, among {shared['entities']:,} entities"]
    for group in shared["most_shared"]:
        ids = group["entities"]
        more = f"; and {len(ids) - _MAX_SHOWN_IDS} more" if len(ids) > _MAX_SHOWN_IDS else ""
        lines.append(f"  {group['name']}: {'; '.join(ids[:_MAX_SHOWN_IDS])}{more}")
    return lines


def _relation_table(report: dict[str, Any]) -> list[str]:
    rows = [
        [
            *(f"{count:,}" for count in relation["facts"].values()),
            f"{relation['heads_per_tail']:.2f}",
            f"{relation['tails_per_head']:.2f}",
            relation["cardinality"] or "-",
            relation["relation"],
        ]
        for relation in sorted(report["by_relation"], key=lambda relation: -relation["facts"]["train"])
    ]
    return align([[*SPLITS, "heads/tail", "tails/head", "kind", "Relation"], *rows])
