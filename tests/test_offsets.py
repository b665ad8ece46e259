"""Whatever an edit adds to the logits, every way of asking the model sees the same distribution."""

import numpy as np
import pytest
import torch
from tiny import random_graph

import kgeditor
from kgeditor.methods.base import last_sites
from kgflat import Search
from kgflat.graph.queries import Examples, examples_of
from kgflat.models.extra_ffn import ExtraFFN
from kgflat.models.patch import Patch
from kgflat.search import TIE


def all_scores(model, queries):
    entities = len(model.graph.entities)
    rows = np.array([[*query, answer] for query in queries for answer in range(entities)])
    examples, scores = Examples.group(rows), torch.empty(len(rows))
    with model.answering():
        scores[examples.source_rows] = model.log_probs(examples)
    return scores.view(len(queries), entities)


def some_queries(model):
    return np.unique(examples_of(model.graph.train[:8])[:, :3], axis=0)


def attach_random_ffn(model):
    random, width = torch.Generator().manual_seed(0), model.output_vectors()[0].shape[1]
    keys, values = torch.randn(2, 6, width, generator=random)
    scale = model.output_vectors()[0].detach().norm(dim=1).mean()
    model.change = ExtraFFN(keys, torch.zeros(6), values / scale)


def attach_random_patch(model):
    """Changes a weight in the first layer, and adds an adapter to the last."""
    random, (first, *_, last) = torch.Generator().manual_seed(0), last_sites(model, 99)
    name, weight = next(model.network.get_submodule(first).named_parameters(prefix=first))
    keys, values = torch.randn(2, 6, 16, generator=random)
    model.change = Patch({name: -weight.detach()}, {last: ExtraFFN(keys, torch.zeros(6), values)})


def make_some_edits(model):
    editor = kgeditor.Editor(model, progress=False)
    editor.add_entity("new owl", "of the bay")
    for head, relation, tail, *time in model.graph.facts("train")[:4]:
        editor.replace(head, relation, tail, "new owl", time=time[0] if time else None)


@pytest.mark.parametrize("change", [attach_random_ffn, attach_random_patch, make_some_edits])
def test_scores_top_k_and_ranks_agree(any_model, change):
    model, queries = any_model, some_queries(any_model)
    before = all_scores(model, queries)
    change(model)
    scores = all_scores(model, queries)
    assert (scores[:, : before.shape[1]] - before).abs().max() > 1
    if getattr(model.config, "objective", "trie") == "trie":
        assert scores.exp().sum(1) == pytest.approx(1, abs=1e-3)

    allowed = torch.rand(scores.shape, generator=torch.Generator().manual_seed(0)) < 0.7
    answers = scores.topk(5).indices[:, -1]
    with model.answering():
        entities, found = model.top_k(queries, allowed, 6)
        ranks = model.ranks(Examples.singly(np.column_stack([queries, answers])), allowed, 20)
    assert torch.allclose(found, scores.masked_fill(~allowed, -torch.inf).topk(6).values, atol=1e-4)
    assert torch.allclose(found, scores.gather(1, entities), atol=1e-4)
    ahead = (scores >= scores.gather(1, answers[:, None]) - TIE) & allowed
    assert ranks.tolist() == ahead.scatter(1, answers[:, None], True).sum(1).clamp_max(21).tolist()


@pytest.mark.parametrize("change", [attach_random_ffn, make_some_edits])
@pytest.mark.parametrize(
    ("settings", "search"),
    [
        ({}, Search("beam", beams=60)),
        ({"evidence": False, "objective": "vocabulary"}, Search("beam", beams=60)),
    ],
)
def test_beams_agree_with_exact_search(build, settings, search, change):
    model = build(**settings)
    change(model)
    queries = [(head, relation, None) for head, relation, _ in model.graph.facts("train")[:6]]
    exact = model.predict_batch(queries, k=3)
    model.search = search
    for found, expected in zip(model.predict_batch(queries, k=3), exact, strict=True):
        assert [answer.score for answer in found] == pytest.approx([a.score for a in expected], abs=1e-4)


def test_narrow_beams_find_an_added_answer_among_many_known_ones(build):
    model = build(random_graph(entities=60, relations=1, facts=2400))
    editor, guesses = (
        kgeditor.Editor(model, progress=False),
        model.predict("e0", "r0", k=60, include_known=False),
    )
    model.search = Search("beam", beams=3)
    for guess in guesses[-6:]:
        edit = editor.add("e0", "r0", guess.entity)
        assert model.predict("e0", "r0", k=1)[0].entity == guess.entity
        editor.undo(edit)


def test_free_beams_find_an_added_entity(build):
    model = build(evidence=False, objective="vocabulary")
    make_some_edits(model)
    head, relation, _ = model.graph.facts("train")[0]
    (exact,) = model.predict(head, relation, k=1)
    model.search = Search("beam", beams=4, constrained=False)
    (free,) = model.predict(head, relation, k=1)
    assert (free.entity, free.score) == ("new owl", pytest.approx(exact.score, abs=1e-4))


def test_an_ffn_that_adds_nothing_changes_no_score(any_model):
    queries = some_queries(any_model)
    before = all_scores(any_model, queries)
    attach_random_ffn(any_model)
    any_model.change = any_model.ffn._replace(values=0 * any_model.ffn.values)
    assert torch.allclose(all_scores(any_model, queries), before, atol=1e-4)


@pytest.mark.parametrize("kind", ["build", "build_masked"])
def test_without_evidence_a_patch_is_the_same_as_changing_the_network(kind, request):
    model = request.getfixturevalue(kind)(**{"evidence": False} if kind == "build" else {})
    attach_random_patch(model)
    patch, patched = model.change, all_scores(model, some_queries(model))
    with model.unedited(), patch.on(model.network):
        assert torch.allclose(all_scores(model, some_queries(model)), patched, atol=1e-3)


def test_splitting_its_units_leaves_an_ffn_the_same(any_model):
    queries = some_queries(any_model)
    attach_random_ffn(any_model)
    few, (keys, bias, values, *_) = all_scores(any_model, queries), any_model.ffn
    any_model.change = ExtraFFN(keys.repeat(4, 1), bias.repeat(4), values.repeat(4, 1) / 4)
    assert torch.allclose(all_scores(any_model, queries), few, atol=1e-3)


def test_forks_multiply_to_the_scores(any_model):
    rows = examples_of(np.concatenate([any_model.graph.train[:9], any_model.graph.test[:9]]))
    examples = Examples.group(rows)
    with any_model.answering():
        forks, scores = any_model.forks(examples, with_states=True), any_model.log_probs(examples)
    for query, answer, score in zip(examples.owners, examples.answers, scores, strict=True):
        path = any_model.paths[answer][any_model.paths[answer] >= 0]
        places = forks.locate(torch.full_like(path, query), path)[1]
        assert float(forks.log_probs[places].sum()) == pytest.approx(float(score), abs=1e-4)


def test_a_rewording_is_read_only_within_its_context(build):
    model, queries = build(random_graph()), np.array([[1, 0, 0], [2, 0, 0]])
    before, (own,) = all_scores(model, queries), model.wordings([1])
    with model.reworded({1: own}):
        assert torch.equal(all_scores(model, queries), before)
    with model.reworded({1: own._replace(name="old city")}):
        changed = (all_scores(model, queries) - before).abs().amax(1)
    assert changed[0] > 1e-3 > changed[1]
    assert torch.equal(all_scores(model, queries), before)
