"""What changes on a large graph, on small ones that count as large."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from oracles import all_scores, some_queries
from tiny import random_graph
from torch.nn import functional as F

import kgflat
from kgflat import sizes
from kgflat.evidence import columns, likeness, model, paths
from kgflat.evidence.edges import View
from kgflat.graph.queries import Examples, examples_of
from kgflat.models.seq2seq import preparing, searching
from kgflat.search import ListedSubtotals, Subtotals
from kgflat.text import order_by_likeness


@pytest.fixture(autouse=True)
def large(monkeypatch, tmp_path):
    monkeypatch.setenv("KGFLAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sizes, "LARGE_ENTITIES", 10)
    monkeypatch.setattr(columns, "SAMPLED", 200)
    monkeypatch.setattr(likeness, "WINDOW", 8)
    monkeypatch.setattr(likeness, "_VECTORS_AT_ONCE", 64)
    monkeypatch.setattr(paths, "HOP_BUDGETS", (12, 12, 12, 12))


def unnamed_graph():
    graph = random_graph(entities=1500, facts=1500)
    return replace(graph, entity_names=graph.entities, entity_descriptions=("",) * 1500)


def test_a_sample_of_the_entities_stands_for_all(build, monkeypatch):
    graph = unnamed_graph()
    reader, rows = build(graph).evidence.reader, torch.tensor(examples_of(graph.train[:4]))
    view = View(reader.edges, rows[:, :3], rows[:, 3])
    logits, chosen = reader.logits(view, rows[:, 3])
    assert len(chosen) < 600
    torch.testing.assert_close(logits, reader(view)[:, chosen.entities], atol=0.05, rtol=0)
    batch = rows[:, :3], rows[:, 3], torch.zeros(8, dtype=torch.bool)
    sampled = reader.loss(*batch)
    monkeypatch.setattr(sizes, "LARGE_ENTITIES", 2000)
    assert sampled.item() == pytest.approx(reader.loss(*batch).item(), rel=0.02)


def test_the_shortlist_does_not_give_a_hidden_answer_away(build):
    graph = unnamed_graph()
    whole = build(graph).evidence
    for index in range(4):
        row = torch.tensor(examples_of(graph.train[index : index + 1])[:1])
        lacking = build(replace(graph, train=np.delete(graph.train, index, axis=0))).evidence
        lacking.load_state_dict(whole.state_dict())
        lists = []
        for evidence, hidden in ((whole, row[:, 3]), (lacking, None)):
            torch.manual_seed(0)
            lists.append(evidence.shortlist(row[:, :3], hidden, torch.tensor([False])))
        torch.testing.assert_close(*(each.mass for each in lists), rtol=1e-4, atol=0)
        assert set(lists[0].entities[0].tolist()) == set(lists[1].entities[0].tolist())


def test_the_network_trains_on_a_shortlist_that_holds_all_the_mass_of_a_few_entities(build, monkeypatch):
    monkeypatch.setattr(model, "_QUERIES_AT_ONCE", 7)
    monkeypatch.setattr(columns, "SAMPLED", 2000)
    seq2seq = build()
    seq2seq.network_weight.data.fill_(0.1)  # too little to raise known answers, which keep the floor here
    examples = Examples.group(examples_of(seq2seq.graph.train[:10]))
    short = seq2seq.log_probs(examples, hide_answers=True)
    monkeypatch.setattr(sizes, "LARGE_ENTITIES", 2000)
    torch.testing.assert_close(short, seq2seq.log_probs(examples, hide_answers=True), atol=0.01, rtol=0)


def test_what_a_shortlist_leaves_out_is_spread_evenly(build, monkeypatch):
    monkeypatch.setattr(model, "LISTED", 5)
    seq2seq = build()
    trie, rows = seq2seq.trie, torch.tensor(examples_of(seq2seq.graph.train[:3]))
    with torch.no_grad():
        short = seq2seq.evidence.shortlist(rows[:, :3], rows[:, 3], torch.zeros(6, dtype=torch.bool))
    mass = short.even[:, None].repeat(1, 40).scatter_add(1, short.entities, short.mass)
    assert mass.sum(1).tolist() == pytest.approx([1 + model.FLOOR] * 6)
    cells = torch.cartesian_prod(torch.arange(6), torch.arange(len(trie))).T.contiguous()
    torch.testing.assert_close(
        *(total(*cells).float() for total in (ListedSubtotals(trie, *short), Subtotals(trie, mass)))
    )


def test_it_learns_a_rule_and_the_run_opens_whatever_counts_as_large(backbone, tmp_path, monkeypatch):
    parent = np.random.default_rng(0).permutation(1500)
    steps = [(child, 0, parent[child], 0) for child in range(1500)]
    jumps = [(child, 1, parent[parent[child]], 0) for child in range(1500)]
    graph = replace(unnamed_graph(), train=steps + jumps[20:], valid=jumps[:5], test=jumps[5:20])
    options = {"reader_steps": 30, "embedding_steps": 2, "embedding_evidence": True}
    fitted = kgflat.fit(graph, tmp_path / "run", backbone=backbone, max_steps=1, model=options)
    assert kgflat.evaluate(fitted)["mrr"] > 0.9
    monkeypatch.setattr(sizes, "LARGE_ENTITIES", 2000)
    assert kgflat.load(tmp_path / "run").predict("e0", "r1") == fitted.predict("e0", "r1")


def test_prepared_arrays_are_reused_only_for_the_same_text_and_settings(build, monkeypatch):
    calls, words = [], preparing.entity_words
    monkeypatch.setattr(preparing, "entity_words", lambda *texts: calls.append(1) or words(*texts))
    graph = random_graph()
    first, again = build(graph), build(replace(graph, name="other", test=[]))
    assert len(calls) == 1
    assert first.evidence.embedding is None
    assert torch.equal(all_scores(first, some_queries(graph)), all_scores(again, some_queries(graph)))
    for field in ("entity_names", "entity_descriptions", "relation_names"):
        build(replace(graph, **{field: ("changed", *getattr(graph, field)[1:])}))
    for settings in ({"description_tokens": 1}, {"target_description_tokens": 1}, {"compact": False}):
        build(graph, **settings)
    assert len(calls) == 7


def test_a_small_graph_is_not_cached(build, monkeypatch, tmp_path):
    monkeypatch.setattr(sizes, "LARGE_ENTITIES", 2000)
    build()
    assert not (tmp_path / "cache").exists()


def test_like_vectors_lie_close_in_the_order():
    torch.manual_seed(0)
    group = torch.randint(50, (5000,))
    vectors = F.normalize(torch.randn(50, 32)[group] + 0.1 * torch.randn(5000, 32))
    assert (group[order_by_likeness(vectors.half())].diff() == 0).float().mean() > 0.85


def test_a_query_with_very_many_answers_is_ranked_in_parts(build, monkeypatch):
    seq2seq = build()
    examples = Examples.group(np.array([(entity, 0, 0, answer) for entity in (0, 1) for answer in range(40)]))
    rivals = torch.tensor(~seq2seq.known.mask(examples.queries))
    with torch.no_grad():
        at_once = seq2seq.ranks(examples, rivals, 20)
        monkeypatch.setattr(searching, "_RANKED_AT_ONCE", 30)
        assert torch.equal(seq2seq.ranks(examples, rivals, 20), at_once)


def test_validation_shrinks_as_the_graph_grows(backbone, tmp_path, monkeypatch):
    monkeypatch.setattr("kgflat.training.data.LARGE_ENTITIES", 4)
    fitted = kgflat.fit(random_graph(), tmp_path / "run", backbone=backbone, max_steps=1)
    assert fitted.provenance["config"]["data"]["validation_queries"] == 100
