"""Nothing that is being predicted, and nothing held out, reaches the model."""

from dataclasses import astuple, replace

import numpy as np
import pytest
import torch
from tiny import random_graph

import kgflat
from kgflat.evidence import Evidence, Traits, likeness, paths
from kgflat.graph.queries import Examples, examples_of, without
from kgflat.text import entity_words
from kgflat.training import GraphData


def evidence_on(graph, facts):
    """The same random weights, whatever the facts."""
    torch.manual_seed(0)
    entities, relations = len(graph.entities), len(graph.relations)
    words = torch.tensor(entity_words(graph.entity_names, graph.entity_descriptions))
    traits = Traits(
        words,
        *torch.nn.functional.normalize(torch.randn(entities + 2 * relations, 8)).split(
            [entities, 2 * relations]
        ),
    )
    return Evidence(facts, entities, relations, graph.timeline is not None, traits, embedded=True)


def with_other_held_out_facts(graph):
    other = random_graph(seed=1, temporal=graph.timeline is not None)
    return replace(
        graph, valid=other.valid[:9], test=other.train + np.array([0, 0, 0, graph.timeline is not None])
    )


@pytest.mark.parametrize("temporal", [False, True])
@pytest.mark.parametrize("cut_short", [False, True], ids=["whole neighbourhoods", "sampled neighbourhoods"])
def test_a_hidden_fact_leaves_no_trace_in_the_evidence(monkeypatch, temporal, cut_short):
    if cut_short:
        monkeypatch.setattr(paths, "HOP_BUDGETS", (7, 20, 30, 30))
        monkeypatch.setattr(paths, "PEER_BUDGETS", (5, 12, 6))
        monkeypatch.setattr(paths, "CLOSEST_PEERS", 3)
        monkeypatch.setattr(paths, "EDGES_PER_ENTITY", 4)
        monkeypatch.setattr(likeness, "HOP_BUDGETS", (20, 12))
        monkeypatch.setattr(likeness, "NEAREST", 3)
    # Wider than one tick's edges, and narrower.
    monkeypatch.setattr(paths, "CONTEMPORARY_BUDGET", 25 if cut_short else 150)
    graph = random_graph(entities=20, relations=4, temporal=temporal)
    facts = graph.train[graph.train[:, 1] < 3]
    tick = facts[0, 3]
    # A self-loop, a fact with its mirror image, a repeated fact, and a relation's only fact.
    special = np.array([(1, 0, 1, tick), (2, 1, 3, tick), (3, 1, 2, tick), facts[0], (4, 3, 5, tick)])
    facts = np.concatenate([special, facts])
    rows = torch.tensor(examples_of(facts[:25]))
    with torch.no_grad():
        tuned = evidence_on(graph, facts)
        tuned.weights[:] = torch.tensor([0.5, 100, -3])  # the terms that know the fact must stay out
        hidden = tuned(rows[:, :3], rows[:, 3])
        assert not torch.allclose(hidden.mass, evidence_on(graph, facts)(rows[:, :3]).mass)
        for index, row in enumerate(rows):
            absent = evidence_on(graph, facts[(facts != facts[index % 25]).any(1)])(row[None, :3])
            torch.testing.assert_close(
                [part[index] for part in hidden], [part[0] for part in absent], rtol=1e-4, atol=0
            )


def test_training_scores_a_fact_as_a_new_answer_on_a_graph_without_it(build):
    graph = random_graph()
    examples = Examples.group(examples_of(graph.train[:1]))
    lacking = build(replace(graph, train=graph.train[1:]))
    known = lacking.known.mask(examples.queries).sum(1)
    share_of_new = torch.tensor(0.25 / (known + 0.25)).float()
    expected = lacking.log_probs(examples) - share_of_new.log()
    torch.testing.assert_close(build(graph).log_probs(examples, hide_answers=True), expected)


@pytest.mark.parametrize("temporal", [False, True])
def test_held_out_facts_change_no_batch_and_no_weight(backbone, tmp_path, temporal):
    graph = random_graph(temporal=temporal)

    def batches(graph):
        torch.manual_seed(0)
        data = GraphData(batch_size=8)
        data.source = graph
        return [[array.tolist() for array in astuple(batch)] for batch in data.train_dataloader()]

    def weights(graph, name):
        model = kgflat.fit(
            graph, tmp_path / name, backbone=backbone, max_steps=4, trainer={"val_check_interval": 4}
        )
        return model.state_dict()

    changed = with_other_held_out_facts(graph)
    assert batches(graph) == batches(changed)
    before, after = weights(graph, "a"), weights(changed, "b")
    differing = {name for name in before if not torch.equal(before[name], after[name])}
    assert differing - {"trust"} == {"evidence.weights"}  # the four numbers that validation tunes
    other_tests = weights(replace(graph, test=without(changed.test, graph.valid)), "c")
    torch.testing.assert_close(before, other_tests, rtol=0, atol=0)


def test_validation_neither_ranks_nor_filters_by_test_facts():
    graph = random_graph()
    data = GraphData()
    data.source = replace(graph, valid=np.concatenate([graph.valid, graph.test[:5], graph.train[:5]]))
    assert len(data.validation) == 2 * len(graph.valid)
    rows = examples_of(graph.test[5:])
    assert not data.true_answers.mask(rows[:, :3])[range(len(rows)), rows[:, 3]].any()


def test_a_random_graph_stays_at_chance(backbone, tmp_path):
    graph = random_graph(entities=100, facts=1400, held_out=300)
    model = kgflat.fit(graph, tmp_path / "run", backbone=backbone, max_steps=40)
    report = kgflat.evaluate(model, rank_cap=None)
    chance = np.mean(1 / np.arange(1, 97))  # about four answers of a query are filtered
    assert report["mrr"] == pytest.approx(chance, abs=0.02)
    assert report["evidence_alone"]["mrr"] == pytest.approx(chance, abs=0.02)
    assert kgflat.evaluate(model, split="train", limit=200)["mrr"] == 1


@pytest.mark.parametrize("row", [(0, 0, 0, 2), (0, 1, 0, 1), (2, 1, 0, 0), (1, 0, 0, 0)])
def test_only_a_training_fact_can_be_hidden(row):
    rows = torch.tensor([row])
    with pytest.raises(ValueError, match="only a training fact"):
        Evidence(np.array([(0, 0, 1, 0)]), 3, 1, False, None, False)(rows[:, :3], rows[:, 3])
