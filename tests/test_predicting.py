"""`predict` and `score`, in the user's terms."""

import numpy as np
import pytest
from tiny import random_graph

import kgflat
from kgflat import KGFlatError


@pytest.fixture(scope="module")
def world(world_run):
    return kgflat.load(world_run)


def test_known_answers_come_first_in_both_directions(world):
    jakarta, second = world.predict(head="Indonesia", relation="capital", k=2)
    assert (jakarta.entity, jakarta.known, second.known) == ("Jakarta", True, False)
    assert jakarta.score == pytest.approx(np.log(0.8))
    assert world.predict(relation="capital", tail="jakarta", k=1)[0].entity == "Indonesia"
    assert world.predict("Indonesia", "capital", k=1, include_known=False)[0].entity == second.entity


def test_every_training_query_is_topped_by_a_known_answer_without_any_training(build):
    model = build()
    model.network_weight.data.fill_(5.0)
    facts = model.graph.facts("train")
    queries = [(h, r, None) for h, r, _ in facts] + [(None, r, t) for _, r, t in facts]
    assert all(best.known for (best,) in model.predict_batch(queries, k=1))


def test_a_held_out_fact_is_not_known(world):
    head, relation, tail = world.graph.facts("test")[0]
    (prediction,) = world.predict(head, relation, candidates=[tail])
    assert (prediction.entity, prediction.known) == (tail, False)


def test_score_agrees_with_predict_and_keeps_the_order_of_its_facts(build):
    model = build(random_graph(temporal=True))
    # Not a time of any fact.
    found = {head: model.predict(head, "r1", time=2030, k=40) for head in ("e9", "e2")}
    pairs = [(head, answers[place]) for place in range(40) for head, answers in found.items()]
    scores = model.score([(head, "r1", answer.entity, "2030") for head, answer in pairs])
    assert scores == pytest.approx([answer.score for _, answer in pairs], abs=1e-4)
    assert model.score([]) == model.predict_batch([]) == []


def test_known_depends_on_the_time(build):
    model = build(random_graph(temporal=True))
    head, relation, tail, time = model.graph.facts("train")[0]
    assert model.predict(head, relation, time=time, candidates=tail)[0].known
    assert not model.predict(head, relation, time=1900, candidates=tail)[0].known


def test_a_batch_takes_dicts_and_facts(world):
    batch = world.predict_batch([{"head": "Peru", "relation": "currency"}, (None, "neighbour", "Chad")], k=4)
    alone = [world.predict("Peru", "currency", k=4), world.predict(relation="neighbour", tail="Chad", k=4)]
    assert [[p.entity for p in found] for found in batch] == [[p.entity for p in found] for found in alone]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"head": "Indonesa", "relation": "capital"}, "Indonesia"),
        ({"head": "Indonesia", "relation": "capitol"}, "capital"),
        ({"head": "Indonesia"}, "needs a relation"),
        ({"head": "Indonesia", "relation": "capital", "tail": "Jakarta"}, "not both"),
        ({"head": "Indonesia", "relation": "capital", "time": 2020}, "has no times"),
        ({"head": "Indonesia", "relation": "capital", "k": 0}, "k must be at least 1"),
    ],
)
def test_bad_queries_name_their_cause(world, query, cause):
    with pytest.raises(KGFlatError, match=cause):
        world.predict(**query)


def test_results_are_lists_that_a_notebook_shows_as_tables(world):
    found = world.predict("Indonesia", "capital", k=60)
    assert isinstance(found, list)
    assert repr(found) == repr(list(found))
    table = found._repr_html_()
    assert (table.count("<tr>"), "Jakarta" in table, "and 10 more" in table) == (51, True, True)
    found.append("the user's own")
    assert found._repr_html_() is None
