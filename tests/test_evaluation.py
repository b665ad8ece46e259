"""`evaluate` against ranks worked out from every entity's score."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from oracles import PAPER, all_scores
from tiny import random_graph

from kgflat import KGFlatError, Search, evaluate
from kgflat.graph.queries import Examples
from kgflat.models import dense
from kgflat.models.patch import Patch
from kgflat.search import TIE


def plain_ranks(model, direction, among=None):
    """Each test fact's filtered rank, keyed by the fact in the user's ids."""
    graph, asks_head = model.graph, direction == "head"
    true = {tuple(fact) for split in (graph.train, graph.valid, graph.test) for fact in split.tolist()}
    ranks = {}
    for (head, relation, tail, tick), fact in zip(graph.test.tolist(), graph.facts("test"), strict=True):
        given, answer = (tail, head) if asks_head else (head, tail)
        (scores,) = all_scores(model, np.array([(given, 2 * relation + asks_head, tick)]))
        rivals = [
            other
            for other in among or range(len(scores))
            if ((other, relation, tail, tick) if asks_head else (head, relation, other, tick)) not in true
        ]
        if among is None or answer in among:
            ranks[fact] = 1 + int((scores[rivals] >= scores[answer] - TIE).sum())
    return ranks


def mrr(ranks, cap=10**9):
    return pytest.approx(np.mean([(rank <= cap) / rank for rank in ranks]))


@pytest.mark.parametrize("temporal", [False, True])
def test_figures_and_ranks_file_follow_from_the_scores(build, tmp_path, temporal):
    model = build(random_graph(temporal=temporal))
    expected = {direction: plain_ranks(model, direction) for direction in ("tail", "head")}
    every = [rank for ranks in expected.values() for rank in ranks.values()]

    report = evaluate(model, rank_cap=10, ranks_file=tmp_path / "ranks.jsonl")
    assert (report["mrr"], report["rank_cap"], report["queries"]) == (mrr(every, 10), 10, 60)
    assert report["hits@3"] == pytest.approx(np.mean(np.array(every) <= 3))
    assert report["by_direction"]["head"]["mrr"] == mrr(expected["head"].values(), 10)
    of_r1 = [rank for ranks in expected.values() for fact, rank in ranks.items() if fact[1] == "r1"]
    assert report["by_relation"]["r1"]["mrr"] == mrr(of_r1, 10)
    records = [json.loads(line) for line in (tmp_path / "ranks.jsonl").read_text().splitlines()]
    assert len(records) == 60
    for record in records:
        *fact, direction, rank = record.values()
        assert rank == (expected[direction][tuple(fact)] if expected[direction][tuple(fact)] <= 10 else None)

    uncapped = evaluate(model, rank_cap=None)
    assert (uncapped["mrr"], uncapped["rank_cap"]) == (mrr(every), None)
    assert report["mrr"] < uncapped["mrr"] < report["mrr_upper_bound"]
    assert evaluate(model, rank_cap=10, relations="r1")["mrr"] == mrr(of_r1, 10)


def test_candidates_and_direction_restrict_the_ranking(build):
    model = build()
    expected = plain_ranks(model, "head", among=range(0, 40, 2))
    report = evaluate(model, direction="head", candidates=model.graph.entities[::2])
    assert (report["mrr"], report["queries"]) == (mrr(expected.values()), len(expected))


def test_the_graph_protocol_sets_the_default_direction(build):
    model = build(replace(random_graph(), directions=("tail",)))
    assert list(evaluate(model)["by_direction"]) == ["tail"]
    assert list(evaluate(model, direction="both")["by_direction"]) == ["tail", "head"]


def test_the_evidence_alone_is_the_evidence_and_leaves_the_model_unchanged(build):
    model = build()
    report = evaluate(model, direction="tail")
    queries = torch.tensor(model.graph.test[:, [0, 1, 3]]) * torch.tensor([1, 2, 1])
    assert model.trust.item() == 1
    with torch.no_grad(), model.evidence_alone():
        mass, known = model.evidence(queries)
        scores = all_scores(model, queries.numpy()).exp().masked_fill(known, 0)
        assert report["evidence_alone"]["mrr"] == mrr(plain_ranks(model, "tail").values())
    torch.testing.assert_close(scores / scores.sum(1, keepdim=True), mass / mass.sum(1, keepdim=True))
    assert report["evidence_alone"]["mrr"] != report["mrr"]
    assert "evidence_alone" not in evaluate(build(evidence=False))


def test_ties_never_favour_the_answer(build):
    model = build(replace(random_graph(), train=[(5, 0, 6, 0)], valid=[], test=[(0, 2, 1, 0)]))
    model.evidence.weights.zero_()  # so all 40 entities tie
    assert evaluate(model, rank_cap=None)["evidence_alone"]["mrr"] == pytest.approx(1 / 40)


def test_repeated_facts_and_training_facts_do_not_inflate_a_score(build):
    graph = random_graph()
    padded = replace(graph, test=np.concatenate([graph.test, graph.test[:4], graph.train[:6]]))
    assert evaluate(build(padded)) == evaluate(build(graph)) | {"skipped_facts": 10}


def test_a_sample_is_seeded_and_random_and_has_standard_errors(build):
    model = build()
    report = evaluate(model, limit=20)
    assert report == evaluate(model, limit=20) != evaluate(model, limit=20, seed=1)
    assert (report["queries"], len(report["by_direction"])) == (20, 2)
    assert report["mrr_se"] > 0
    assert "mrr_se" not in evaluate(model, limit=1000)


def test_another_graph_is_matched_by_ids(build):
    model = build()
    graph = model.graph
    assert evaluate(model, replace(graph, test=graph.valid)) == evaluate(model, split="valid")
    # A list numbers its entities in another way, and is all one split.
    assert evaluate(model, graph.facts("valid"), "train") == evaluate(model, split="valid")
    many = build(random_graph(facts=500, held_out=150))
    assert evaluate(many, many.graph.facts("valid"), "train", direction="tail")["queries"] == 150


def test_beams_cap_the_rank(build):
    assert evaluate(build(**PAPER, search=Search("beam", 5)), rank_cap=None)["rank_cap"] == 5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"split": "dev"}, "unknown split"),
        ({"split": "valid"}, "there are no facts"),
        ({"limit": 0}, "limit must be at least 1"),
        ({"rank_cap": 0}, "rank_cap must be at least 1"),
        ({"direction": "left"}, "unknown direction"),
        ({"relations": []}, "none matches"),
        ({"candidates": []}, "candidates is empty"),
    ],
)
def test_bad_options_name_their_cause(build, options, cause):
    with pytest.raises(KGFlatError, match=cause):
        evaluate(build(replace(random_graph(), valid=[])), **options)


@pytest.mark.parametrize("search", [Search(), Search("beam", 10)], ids=["exact", "beam"])
@pytest.mark.parametrize("evidence", [False, True])
def test_a_network_that_gives_nan_ranks_no_answer_first(build, search, evidence):
    model = build(search=search, evidence=evidence)
    model.backbone.decoder_norm.weight.data[0] = float("nan")
    assert evaluate(model, rank_cap=10)["mrr"] == 0


def test_another_thread_sees_none_of_what_an_evaluation_sets(build):
    model = build()
    with model.evidence_alone(), model.remembering(), ThreadPoolExecutor(1) as other:
        assert (model.uses_network, model.remembers) == (False, True)
        assert other.submit(lambda: (model.uses_network, model.remembers)).result() == (True, False)


def test_threads_that_ask_a_patched_model_get_its_scores_and_leave_its_weights(build):
    model, name = build(), "decoder.1.layer.2.DenseReluDense.wo.weight"
    facts, trained = model.graph.facts("test"), model.fingerprint()
    model.change = Patch({name: 3 * model.backbone.get_parameter(name).detach()})
    alone = model.score(facts)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.score, [facts] * 40)) == [alone] * 40
    assert model.fingerprint() == trained


@pytest.mark.parametrize("cap", [None, 40])
def test_a_hubs_answers_get_the_same_ranks_from_one_sort(monkeypatch, cap):
    random = torch.Generator().manual_seed(0)
    scores = torch.randint(60, (3, 300), generator=random) * (0.6 * TIE)
    for odd in (torch.nan, -torch.inf):
        scores[torch.rand(scores.shape, generator=random) < 0.05] = odd
    rivals = torch.rand(scores.shape, generator=random) < 0.7
    rows = [(query, 0, 0, answer) for query, count in enumerate((300, 1, 90)) for answer in range(count)]
    examples = Examples.group(np.array(rows))
    with monkeypatch.context() as patch:
        patch.delattr(dense, "_ranks_by_comparing")
        by_sorting = dense.dense_ranks(scores, examples, rivals, cap)
    monkeypatch.setattr(dense, "_PASSES_PER_SORT", 1000)
    assert by_sorting.tolist() == dense.dense_ranks(scores, examples, rivals, cap).tolist()
