from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny import random_graph

import kgeditor
from kgflat import KGFlatError
from kgflat.explanation import explain


@pytest.mark.parametrize(("temporal", "direction"), [(False, "tail"), (True, "head")])
def test_a_weight_is_the_fall_in_a_model_whose_graph_lacks_the_fact(build, temporal, direction):
    graph = random_graph(temporal=temporal)
    model = build(graph)
    model.trust.fill_(0)
    model.evidence.weights.copy_(torch.tensor([1.3, 0.0 if temporal else 20.0, 0.7]))
    head, relation, tail, *time = graph.facts("test")[0]
    given, answer = ({"head": head}, tail) if direction == "tail" else ({"tail": tail}, head)
    when = {"time": time[0] if time else None}

    def as_new_answer(model):
        answers = model.predict(**given, relation=relation, **when, k=40, include_known=False)
        scores = {each.entity: each.score for each in answers}
        return scores.pop(answer) - np.logaddexp.reduce(list(scores.values()))

    found = explain(model, head, relation, tail, **when, direction=direction, k=200)
    assert found.basis == "evidence"
    assert "network" not in found.summary
    weights = {reason.facts[0]: reason.weight for reason in found.facts}
    assert list(weights.values()) == sorted(weights.values(), reverse=True)
    # Without one of the query's own facts there is one more new answer, which the weights leave out.
    others = [fact for fact in weights if fact[1] != relation]
    for fact in (others[0], others[-1]):
        lacking = build(replace(graph, train=graph.train[(graph.train != graph.encode([fact])).any(1)]))
        lacking.load_state_dict(model.state_dict())
        assert weights[fact] == pytest.approx(as_new_answer(model) - as_new_answer(lacking), abs=1e-3)

    assert found.paths
    for path in found.paths:
        assert path.weight == min(weights[fact] for fact in path.facts)
        (at,) = given.values()
        for one, _, other, *_ in path.facts:
            at = {one: other, other: one}[at]
        assert at == answer


def test_answers_that_the_evidence_did_not_decide_say_so(build, build_masked):
    model = build()
    known, removed, new, added = *model.graph.facts("train")[:2], *model.graph.facts("test")[:2]
    editor = kgeditor.Editor(model, progress=False)
    editor.remove(*removed)
    editor.add(*added)
    editor.add_entity("Atlantis")
    cases = {"known": known, "removed": removed, "added": added, "newcomer": ("e1", "r1", "Atlantis")}
    for basis, fact in cases.items():
        for direction in ("tail", "head"):
            found = explain(model, *fact, direction=direction)
            assert (found.basis, found.facts, found.paths) == (basis, (), ())
    assert "network has a say" in explain(model, *new).summary
    assert "<table" in explain(model, *new)._repr_html_()
    for other in (build(evidence=False), build_masked()):
        assert explain(other, *new).basis == explain(other, *known).basis == "no evidence"
    with pytest.raises(KGFlatError, match="tail or head, not 'up'"):
        explain(model, *new, direction="up")


def test_entities_without_facts_have_no_reasons(build):
    graph = random_graph()
    model = build(replace(graph, train=graph.train[(graph.train[:, ::2] > 1).all(1)]))
    for tail in ("e0", "e1"):
        found = explain(model, "e0", "r0", tail)
        assert (found.facts, found.paths) == ((), ())
        assert "No single fact" in found.summary
