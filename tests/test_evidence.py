"""What each term of the evidence can learn, and how validation weighs the terms."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from oracles import all_scores, some_queries
from tiny import random_graph

import kgflat
from kgflat.evidence.edges import Edges, View
from kgflat.evidence.weights import RANK, EdgeWeights
from kgflat.graph.queries import Examples, examples_of, without
from kgflat.text import entity_words, text_vectors
from kgflat.training.calibration import calibrate_evidence, calibrate_network
from kgflat.training.evidence import _evenly_by_relation

ENTITIES = 150
PARENT = np.random.default_rng(0).permutation(ENTITIES)
STEPS = [(child, 0, PARENT[child], 0) for child in range(ENTITIES)]


@pytest.fixture
def evidence_mrr(backbone, tmp_path):
    def evidence_mrr(graph, **model):
        settings = {
            "backbone": backbone,
            "max_steps": 1,
            "overwrite": True,
            "model": {"reader_steps": 50} | model,
        }
        return kgflat.evaluate(kgflat.fit(graph, tmp_path, **settings))["evidence_alone"]["mrr"]

    return evidence_mrr


def made_up_words(count):
    letters = np.random.default_rng(1).choice(list("bcdfghjklmnpqrtvwxz"), (count, 5))
    return tuple(map("".join, letters))


def test_it_learns_a_rule(evidence_mrr):
    jumps = [(child, 1, PARENT[PARENT[child]], 0) for child in range(ENTITIES)]
    graph = replace(random_graph(entities=ENTITIES), train=STEPS + jumps[30:], valid=[], test=jumps[:30])
    assert evidence_mrr(graph) > 0.95


def test_it_reads_the_answer_from_a_description_and_only_from_there(evidence_mrr):
    names = made_up_words(ENTITIES)
    described = tuple(f"a kind of {names[parent]}" for parent in PARENT)
    graph = replace(
        random_graph(entities=ENTITIES, relations=1), entity_names=names, entity_descriptions=described
    )
    graph = replace(graph, train=STEPS[30:], valid=[], test=STEPS[:30])
    assert evidence_mrr(graph) > 0.9
    assert evidence_mrr(graph, text_evidence=False) < 0.25
    assert evidence_mrr(replace(graph, entity_descriptions=described[::-1])) < 0.25


def test_it_finds_who_else_was_active_at_the_time(evidence_mrr):
    # On each day, one entity is the tail of everything.
    heads = np.random.default_rng(0).integers(ENTITIES, size=(60, 6))
    facts = np.array([(head, 0, PARENT[day], day) for day, row in enumerate(heads) for head in row])
    graph = random_graph(entities=ENTITIES, relations=1, temporal=True)
    graph = replace(
        graph, train=without(facts, facts[::12]), valid=[], test=facts[::12], directions=("tail",)
    )
    assert evidence_mrr(graph, text_evidence=False) > 0.9


def test_a_relation_without_facts_is_read_from_its_name(evidence_mrr):
    # A relation is named after the one entity that is its tail.
    names = made_up_words(ENTITIES)
    heads = np.random.default_rng(0).integers(ENTITIES, size=(60, 5))
    facts = np.array([(head, tail, tail, 0) for tail, row in enumerate(heads) for head in row])
    graph = replace(random_graph(entities=ENTITIES, relations=60), entity_descriptions=("",) * ENTITIES)
    graph = replace(graph, entity_names=names, relation_names=names[:60], directions=("tail",))
    graph = replace(graph, train=facts[:250], valid=[], test=facts[250:])
    assert evidence_mrr(graph) > 0.4
    assert evidence_mrr(graph, text_evidence=False) < 0.15


def test_the_embedding_alone_completes_groups(backbone, tmp_path):
    pairs = np.array([(a, 0, b, 0) for a in range(60) for b in range(60) if a % 6 == (b + 1) % 6])
    pairs = np.random.default_rng(0).permutation(pairs)
    graph = replace(
        random_graph(entities=60, relations=1), train=pairs[120:], valid=pairs[:60], test=pairs[60:120]
    )
    model = kgflat.fit(graph, tmp_path, backbone=backbone, max_steps=1, model={"embedding_steps": 40})
    assert model.evidence.weights[1] > 0
    model.evidence.weights[:] = torch.tensor([0, 1, 0])
    assert kgflat.evaluate(model)["evidence_alone"]["mrr"] > 0.95


@pytest.mark.parametrize("linked", [False, True])
def test_validation_says_whether_linked_entities_are_likely_answers(build, linked):
    graph = random_graph(entities=60, facts=700, held_out=0)
    pairs = {(h, t) for h, _, t, _ in graph.train.tolist()}
    others = without(random_graph(seed=1, entities=60, facts=1500).train, graph.train)
    valid = [
        fact for fact in others.tolist() if bool({(fact[0], fact[2]), (fact[2], fact[0])} & pairs) == linked
    ]
    evidence = build(graph).evidence
    calibrate_evidence(evidence, Examples.group(examples_of(np.array(valid[:150]))))
    assert evidence.weights[2] > 3 if linked else evidence.weights[2] < -3


def test_the_network_is_trusted_only_if_it_helps_on_validation_facts(build):
    model = build()
    model.network_weight.data.fill_(3.0)
    queries = some_queries(model.graph, 50)
    known = torch.tensor(model.known.mask(queries))
    with model.evidence_alone():
        alone = all_scores(model, queries)
    gain = (all_scores(model, queries) - alone).masked_fill(known, 0)
    for answers, helps in ((gain.argmin(1), False), (gain.argmax(1), True)):
        calibrate_network(model, Examples.group(np.column_stack([queries, answers])))
        assert (model.trust > 0) == helps


def test_trying_a_trust_equals_setting_it(build):
    model = build()
    examples, trusts = Examples.group(examples_of(model.graph.valid)), torch.tensor([0.0, 0.4, 1.0])
    for trust, tried in zip(trusts, model.log_probs_by_trust(examples, trusts), strict=True):
        model.trust.fill_(trust)
        torch.testing.assert_close(tried, model.log_probs(examples))


def test_no_term_can_push_an_entity_below_the_floor(build):
    model = build()
    model.evidence.weights[:] = torch.tensor([1e3, 1e6, -1e4])
    mass, known = model.evidence(torch.tensor(some_queries(model.graph)))
    assert mass[~known].min().item() == pytest.approx(1e-3 / 40)


def test_the_edges_nearest_in_time_are_followed():
    facts = np.array([(0, 0, day, day) for day in range(1, 30)])
    edges = Edges(facts, 30, 1, temporal=True)
    view = View(edges, torch.tensor([(0, 0, 10), (0, 0, 1), (0, 0, 99)]))
    query, edge = view.follow_nearest(view.queries, view.entity, budget=3)
    assert edges.tick[edge].view(3, 3).tolist() == [[9, 10, 11], [1, 2, 3], [27, 28, 29]]
    assert query.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_words_match_across_case_and_endings_and_in_scripts_without_spaces():
    rows = entity_words(["Oak tree", "北京"], ["", "TREES in 京都; trees"]).tolist()
    tree, capital = rows[1][2], rows[3][2]
    assert [row for row in rows if row[2] == tree] == [[0, 0, tree], [1, 1, tree]]
    assert [row[:2] for row in rows if row[2] == capital] == [[1, 0], [1, 2]]


def test_entities_without_any_words_are_no_obstacle(backbone, tmp_path):
    model = kgflat.fit([("+", "-", "*"), ("*", "-", "/")], tmp_path, backbone=backbone, max_steps=2)
    assert np.isfinite([answer.score for answer in model.predict("+", "-")]).tolist() == [True] * 3


def test_combining_marks_stay_in_their_words():
    assert len(entity_words(["हिन्दी भाषा"], [""])) == 2


def test_an_empty_text_resembles_nothing():
    entities, _ = text_vectors([[], [], [1], [2, 3]], [], torch.randn(4, 8))
    assert entities.float().norm(dim=1).tolist() == pytest.approx([0, 0, 1, 1], abs=1e-2)


def test_gaps_in_seconds_tell_a_day_from_a_month_and_a_year():
    day = 86_400
    edges = Edges(np.array([(0, 0, 1, days * day) for days in (0, 1, 30, 365)]), 2, 1, temporal=True)
    view, first = View(edges, torch.tensor([(0, 0, 0)])), torch.arange(4)
    weights = EdgeWeights(2, 2, temporal=True)(view, torch.zeros(1, RANK), 0 * first, first)
    assert (weights[:, 1].diff() < 0).all()


def test_a_rare_relation_is_not_drilled_to_stand_in_for_new_ones():
    facts = np.array([(index, int(index < 10), index, 0) for index in range(20_000)])
    drawn = _evenly_by_relation(facts, 20_000, np.random.default_rng(0))
    assert 1 < (drawn[:, 1] // 2 == 1).sum() / 20 < 5


def test_repeated_facts_do_not_change_the_training(backbone, tmp_path):
    graph = random_graph()
    padded = replace(graph, train=np.concatenate([graph.train] * 3))
    first, second = (
        kgflat.fit(each, tmp_path / str(index), backbone=backbone, max_epochs=1).state_dict()
        for index, each in enumerate((graph, padded))
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_without_validation_facts_the_network_is_trusted_little_and_nothing_is_embedded(backbone, tmp_path):
    model = kgflat.fit(replace(random_graph(), valid=[]), tmp_path, backbone=backbone, max_steps=1)
    assert (model.trust.item(), model.evidence.embedding) == (pytest.approx(0.15), None)
