"""Ranking relations and suggesting facts."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny import random_graph

import kgeditor
import kgflat
from kgflat import KGFlatError
from kgflat.models import DensePredictor
from kgflat.models.gaps import Gaps


class Popularity(DensePredictor):
    """Gives a relation's commonest tails, even where the query has no answer, and all heads alike."""

    def __init__(self, graph):
        super().__init__(graph)
        self.counts = torch.nn.Parameter(torch.full((2 * len(graph.relations), len(graph.entities)), 0.01))
        for _, relation, tail, _ in graph.train.tolist():
            self.counts.data[2 * relation, tail] += 1

    def logits(self, entity, relation, tick):
        return self.counts[relation].log()


def people():
    """Everybody speaks a language, and all but the first were born somewhere. No town is born or speaks."""
    facts = [(f"person {i}", "born in", "Oslo" if i % 4 else "Bergen") for i in range(1, 41)]
    facts += [(f"person {i}", "speaks", "Norwegian" if i % 8 else "Sami") for i in range(41)]
    facts += [(town, "lies in", "Norway") for town in ("Oslo", "Bergen", *(f"town {i}" for i in range(20)))]
    return graph_of(facts)


def graph_of(facts):
    entities = tuple(dict.fromkeys(end for fact in facts for end in fact[::2]))
    relations = tuple(dict.fromkeys(fact[1] for fact in facts))
    train = [(entities.index(h), relations.index(r), entities.index(t), 0) for h, r, t in facts]
    return kgflat.Graph(
        "made", entities, entities, ("",) * len(entities), relations, relations, train, [], []
    )


def test_gaps_follow_good_and_turing():
    # 30 heads with one answer and 10 with two: hiding a fact leaves one answer in 20 ways.
    facts = np.array([(head, 0, 40 + tail, 0) for head in range(40) for tail in range(1 + (head < 10))])
    gaps = Gaps(facts, entities=42, relations=1).of(np.array([39, 0]))
    assert gaps[:, 0] == pytest.approx([0.1 * (20 + 4) / (30 + 4), 0.1 * 2 * 4 / (20 + 4)])


def test_a_query_that_lacks_an_answer_beats_a_likelier_answer_to_one_that_has_none():
    model, missing = Popularity(people()), ("person 0", "born in", "Oslo")
    right, absurd = model.score([missing, ("person 0", "lies in", "Norway")])
    assert absurd > right
    assert model.suggest(1)[0][:3] == missing


def test_relations_are_ranked_by_what_both_ends_lack():
    model = Popularity(people())
    found = model.predict_relations("person 0", "Oslo")
    assert (found[0].relation, found[0].known) == ("born in", False)
    assert np.exp([each.score for each in found]).sum() == pytest.approx(1)
    known, *others = model.predict_relations("Oslo", "Norway")
    assert (known.relation, known.known, known.score) == ("lies in", True, pytest.approx(np.log(0.8)))
    assert model.predict_relations("Oslo", "Norway", include_known=False) == others


def test_every_kind_of_model_suggests_distinct_new_facts_within_the_restrictions(any_model):
    graph, time = any_model.graph, any_model.graph.timeline and 2001
    found = any_model.suggest(30, entities=["e1", "e2"], relations="r0", time=time)
    facts = {(*each[:3], *["2001"] * bool(time)) for each in found}
    assert len(facts) == 30
    assert not facts & set(graph.facts("train"))
    assert all(each.relation == "r0" and {each.head, each.tail} & {"e1", "e2"} for each in found)
    assert [each.score for each in found] == sorted((each.score for each in found), reverse=True)
    assert len(any_model.predict_relations("e1", "e2", time=time)) == 3


def test_held_out_facts_play_no_part(build):
    graph = random_graph()
    models = build(graph), build(replace(graph, valid=graph.valid[:0], test=graph.test[:0]))
    assert models[0].suggest(50, max_queries=20) == models[1].suggest(50, max_queries=20)
    head, _, tail = graph.facts("test")[0]
    assert models[0].predict_relations(head, tail) == models[1].predict_relations(head, tail)


def test_the_work_is_bounded(monkeypatch):
    model, asked = Popularity(people()), []
    monkeypatch.setattr("kgflat.models.gaps._MAX_CELLS", 60)
    logits = model.logits
    model.logits = lambda entity, *rest: asked.append(len(entity)) or logits(entity, *rest)
    assert len(model.suggest(3, max_queries=5)) == 3
    assert sum(asked) <= 10


def test_edits_are_respected(build):
    model = build()
    editor = kgeditor.Editor(model, progress=False)
    added, removed = (each[:3] for each in model.suggest(2, entities="e1"))
    trained = next(fact for fact in model.graph.facts("train") if fact[0] == "e1")
    editor.add(*added)
    editor.add(*removed)
    for fact in (removed, trained):
        editor.remove(*fact)
    editor.add_entity("newcomer")
    everything = {each[:3] for each in model.suggest(1000, entities=["e1", "newcomer"])}
    assert not everything & {added, removed, trained}
    assert any("newcomer" in fact for fact in everything)
    assert (added[1], True) in [(each.relation, each.known) for each in model.predict_relations(*added[::2])]
    assert trained[1] not in [each.relation for each in model.predict_relations(*trained[::2])]


def test_a_complete_graph_has_nothing_to_suggest():
    graph = graph_of([(head, "knows", tail) for head in "ab" for tail in "ab"])
    assert Popularity(graph).suggest() == []
    assert Popularity(graph).predict_relations("a", "b") == [("knows", "knows", 0.0, True)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"entities": []}, "entities is empty"),
        ({"time": 2020}, "no times"),
        ({"max_queries": 0}, "at least 1"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(KGFlatError, match=cause):
        Popularity(people()).suggest(**options)


def test_a_ranking_that_leaves_relations_unscored_is_not_exact(monkeypatch):
    model = Popularity(people())
    monkeypatch.setattr("kgflat.models.missing_facts._SCORED_RELATIONS", 2)
    assert [model.predict_relations("person 0", "Oslo", k=k).exact for k in (1, 3)] == [False, True]
