"""The triple-scoring predictor, alone and as a reranker."""

import shutil

import pytest
import torch
from tiny import random_graph

import kgflat
from kgflat import KGFlatError
from kgflat.models import TripleConfig, TriplePredictor

GRAPH = random_graph(entities=20, facts=120, held_out=8)


def filtered_rank(model, head, relation, tail, among):
    true = {
        t
        for split in ("train", "valid", "test")
        for h, r, t in GRAPH.facts(split)
        if (h, r) == (head, relation)
    }
    own, *others = model.score([(head, relation, each) for each in (tail, *(set(among) - true))])
    return 1 + sum(other >= own - 1e-5 for other in others)


def test_predictions_scores_and_ranks_agree(encoder):
    torch.manual_seed(0)
    model = TriplePredictor.pretrained(GRAPH, TripleConfig(encoder)).eval()
    tails, heads = model.predict("e1", "r0", k=20), model.predict(None, "r0", "e2", k=20)
    scores = model.score([("e1", "r0", answer.entity) for answer in tails])
    assert scores == pytest.approx([answer.score for answer in tails], abs=1e-5)
    assert scores == pytest.approx(sorted(scores, reverse=True), abs=1e-5)
    assert {answer.entity: answer.score for answer in heads}["e1"] == pytest.approx(
        model.score([("e1", "r0", "e2")])[0], abs=1e-5
    )
    ranks = [filtered_rank(model, *fact, GRAPH.entities) for fact in GRAPH.facts("test")]
    report = kgflat.evaluate(model, direction="tail", progress=False)
    assert (report["mrr"], report["candidates"]) == (
        pytest.approx(sum(1 / r for r in ranks) / 8),
        "all entities",
    )


def test_a_reranker_orders_only_the_first_stages_best_and_keeps_it_in_its_run(encoder, build, tmp_path):
    first = build(GRAPH)
    first.save(tmp_path / "first")
    settings = {"predictor": "triple", "rerank": str(tmp_path / "first"), "candidates": 10}
    kgflat.fit(GRAPH, tmp_path / "run", backbone=encoder, max_steps=2, model=settings)
    with pytest.raises(KGFlatError, match="trained on another graph"):
        kgflat.fit("world", tmp_path / "other", backbone=encoder, max_steps=2, model=settings)
    shutil.rmtree(tmp_path / "first")
    model = kgflat.load(tmp_path / "run")

    found, offered = (
        each.predict("e1", "r0", k=k, include_known=False) for each, k in ((model, 15), (first, 10))
    )
    assert {answer.entity for answer in found} == {answer.entity for answer in offered}
    assert [answer.entity for answer in found] != [answer.entity for answer in offered]
    report, earlier = (kgflat.evaluate(each, progress=False) for each in (model, first))
    assert (report["rank_cap"], report["candidates"]) == (10, "the top 10 of a seq2seq model")
    assert 0 < report["hits@10"] == earlier["hits@10"] < 1  # an answer that it was not offered is a miss


def test_training_tells_true_facts_from_false(encoder, tmp_path):
    facts = [
        (f"{colour} {animal}", "of", colour) for colour in ("red", "blue") for animal in ("fox", "owl", "bay")
    ]
    settings = {"predictor": "triple", "learning_rate": 0.003}
    model = kgflat.fit(
        facts, tmp_path, backbone=encoder, max_steps=80, model=settings, trainer={"precision": "32-true"}
    )
    true, false = model.score(facts), model.score([(tail, relation, head) for head, relation, tail in facts])
    assert sum(true) > sum(false) + len(facts)
