import json

from kgflat.graph import inspect_graph, load_graph
from kgflat.graph.inspection import render


def tsv(facts):
    return "\n".join(fact.replace(" ", "\t") for fact in facts.split(", "))


def test_cardinalities():
    facts = "a one b, a one b, a fan b, a fan c, b into a, c into a, a all c, a all d, b all c, b all d"
    report = inspect_graph(load_graph([fact.split() for fact in facts.split(", ")]))
    kinds = {relation["relation"]: relation["cardinality"] for relation in report["by_relation"]}
    assert kinds == {"one": "1-1", "fan": "1-N", "into": "N-1", "all": "N-N"}
    assert report["cardinalities"] == {"1-1": 1, "1-N": 1, "N-1": 1, "N-N": 1}
    assert report["facts"] == {"train": 10, "valid": 0, "test": 0}


def test_overlap_and_shared_names(make_folder):
    files = {
        "train.tsv": tsv("a r b, a r b, b q c"),
        "valid.tsv": tsv("a r c"),
        "test.tsv": tsv("a r b, b r a, c r b, a r c, x r y, x r y, a new c"),
        "entity2text.txt": tsv("a Paris, c Paris"),
        "relations.txt": "r\nq\nnew\nunused\n",
    }
    report = inspect_graph(load_graph(make_folder(files)))
    assert json.loads(json.dumps(report)) == report
    assert report["overlap"]["train"] == {"duplicates": 1}
    assert not any(report["overlap"]["valid"].values())
    assert report["overlap"]["test"] == {
        "duplicates": 1,
        "in_train": 1,
        "in_valid": 1,
        "mirrored_in_train": 1,
        "reversed_in_train": 2,
        "unseen_entities": 2,
        "unseen_relations": 1,
        "facts_with_unseen": 3,
    }
    assert report["shared_names"]["most_shared"] == [{"name": "Paris", "entities": ["a", "c"]}]
    assert report["by_relation"][-1]["cardinality"] is None
    assert "Paris: a; c" in render(report)
    assert report["mirrored_share"] == {"same_relation": 1 / 7, "any_relation": 2 / 7}
    assert "14.3% under the same relation, 28.6% under any" in render(report)


def test_facts_at_other_times_do_not_overlap(make_folder):
    files = {"train.tsv": tsv("a r b 2001"), "test.tsv": tsv("a r b 2005, b r a 2005")}
    report = inspect_graph(load_graph(make_folder(files)))
    assert not any(report["overlap"]["test"].values())
    assert "2, from 2001 to 2005" in render(report)


def test_a_users_text_stays_text():
    text = render(inspect_graph(load_graph([("a", "[bold]\x1b[2Jé\nx", "b")])))
    assert text.endswith(r"[bold]\x1b[2Jé\nx")
