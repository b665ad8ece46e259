"""The tree decoder against transformers' own forward pass, and grouped against per-triple training."""

import numpy as np
import pytest
import torch
from oracles import PAPER, all_scores, code_of, encoder_input, some_queries
from tiny import random_graph, save_backbone
from transformers import T5Config, T5ForConditionalGeneration
from transformers.models.t5.modeling_t5 import T5Attention, T5LayerFF

from kgflat.graph.queries import Examples, examples_of
from kgflat.models.seq2seq.layers import FeedForwardLayer, PositionBias

SETTINGS = {"evidence": {}, "trie": {"evidence": False}, "paper": PAPER}


def stock_logits(t5, predictor, query, code, **inputs):
    with torch.no_grad():
        return t5(
            inputs_embeds=encoder_input(predictor, query), labels=torch.tensor([code]), **inputs
        ).logits[0]


@pytest.mark.parametrize("head", ["backbone", "untied_backbone"])
@pytest.mark.parametrize("objective", ["vocabulary", "trie"])
def test_scores_equal_the_forward_pass_of_transformers(build, request, head, objective):
    folder = request.getfixturevalue(head)
    predictor = build(backbone=folder, objective=objective, evidence=False)
    t5 = T5ForConditionalGeneration.from_pretrained(folder).eval()
    assert (t5.lm_head.weight is t5.shared.weight) == (head == "backbone")
    queries = some_queries(predictor.graph, 3)
    codes = [code_of(predictor.trie, entity) for entity in range(40)]

    def path_score(query, code):
        total = 0.0
        for depth, logits in enumerate(stock_logits(t5, predictor, query, code)):
            siblings = list({other[depth] for other in codes if other[:depth] == code[:depth]})
            total += logits[code[depth]] - (logits[siblings] if objective == "trie" else logits).logsumexp(0)
        return total

    expected = torch.tensor([[path_score(query, code) for code in codes] for query in queries])
    torch.testing.assert_close(all_scores(predictor, queries), expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("temporal", [False, True])
def test_grouped_loss_and_gradients_equal_per_triple_ones(build, setting, temporal):
    predictor = build(random_graph(facts=600, temporal=temporal), **SETTINGS[setting]).train()
    rows = examples_of(predictor.graph.train)
    rows = rows[rows[:, 0] < 2]
    assert len(Examples.group(rows).queries) < len(rows)

    def loss_and_gradients(batches):
        predictor.zero_grad()
        loss = -sum(predictor.log_probs(batch, hide_answers=True).sum() for batch in batches)
        loss.backward()
        return loss, {name: p.grad.clone() for name, p in predictor.named_parameters() if p.grad is not None}

    grouped = loss_and_gradients([Examples.group(rows)])
    assert grouped[1]["prompts"].any()
    singly = loss_and_gradients(Examples.group(rows, max_answers=1).batches(1))
    torch.testing.assert_close(grouped, singly, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("setting", ["evidence", "trie"])
@pytest.mark.parametrize("shape", [{}, {"temporal": True}, {"entities": 4, "facts": 46, "held_out": 2}])
def test_probabilities_sum_to_one(build, setting, shape):
    predictor = build(random_graph(**shape), **SETTINGS[setting])
    queries = np.concatenate([some_queries(predictor.graph, split=split) for split in ("train", "test")])
    torch.testing.assert_close(all_scores(predictor, queries).exp().sum(1), torch.ones(len(queries)))


@pytest.mark.parametrize("setting", SETTINGS)
def test_scores_do_not_depend_on_the_batch_or_its_padding(build, setting):
    predictor = build(random_graph(temporal=True), **SETTINGS[setting])
    queries = some_queries(predictor.graph)
    assert len(set(predictor.layout(queries).query.bincount().tolist())) > 1
    alone = torch.cat([all_scores(predictor, query[None]) for query in queries])
    torch.testing.assert_close(all_scores(predictor, queries), alone, atol=1e-4, rtol=1e-5)


def test_seq2seq_dropout_hides_positions_from_encoder_and_decoder(build, backbone):
    predictor = build(**PAPER, seq2seq_dropout=0.5).train()
    t5 = T5ForConditionalGeneration.from_pretrained(backbone).eval()
    (query,), code = some_queries(predictor.graph, 1), code_of(predictor.trie, 5)
    torch.manual_seed(1)
    visible = predictor.visible(predictor.layout(query[None]))
    assert not visible.all()
    torch.manual_seed(1)
    score = predictor.log_probs(Examples.group(np.array([(*query, 5)])))
    logits = stock_logits(t5, predictor, query, code, attention_mask=visible[None].long())
    assert score.item() == pytest.approx(logits.log_softmax(1)[range(len(code)), code].sum().item(), abs=1e-4)


def test_seq2seq_dropout_spares_marks_and_prompts_and_is_off_outside_training(build):
    predictor = build(random_graph(temporal=True), seq2seq_dropout=0.3)
    tokens = predictor.layout(some_queries(predictor.graph, 400, "train"))
    assert predictor.visible(tokens).all()
    visible = predictor.train().visible(tokens)
    marks = [predictor.tokenizer.separator, predictor.tokenizer.blank, predictor.tokenizer.end_of_input]
    spared = (tokens.ids < 0) | torch.isin(tokens.ids, torch.tensor(marks))
    assert visible[spared].all()
    assert (~visible[~spared]).float().mean().item() == pytest.approx(0.3, abs=0.03)


def test_prompts_start_from_the_relation_and_learn_only_from_its_queries(build):
    predictor = build(evidence=False).train()
    (words,) = predictor.tokenizer.encode([predictor.graph.relation_names[1]], 12)
    prompts = predictor.prompts.view(3, 4, -1)
    torch.testing.assert_close(prompts[1], predictor.backbone.embeddings[words].mean(0).expand(4, -1))
    predictor.log_probs(Examples.group(np.array([(0, 2, 0, 1), (0, 3, 0, 1)]))).sum().backward()
    assert predictor.prompts.grad.any(1).tolist() == [False] * 4 + [True] * 4 + [False] * 4


def test_an_extra_ffn_can_attach_at_every_site(build):
    predictor = build()
    queries = some_queries(predictor.graph, 2)
    before, sites = all_scores(predictor, queries), predictor.ffn_sites()
    assert list(sites) == ["encoder.0", "encoder.1", "decoder.0", "decoder.1"]
    for site in sites.values():
        with site.register_forward_hook(lambda module, inputs, output: output + inputs[0].flip(1)):
            assert not torch.allclose(all_scores(predictor, queries), before, atol=1e-3)


@pytest.mark.parametrize(("asked", "kept"), [(None, [0, 5, 6, 7]), (1, [0]), (12, range(8))])
def test_a_shallower_decoder_keeps_the_first_and_the_last_layers(build, tmp_path, asked, kept):
    folder = save_backbone(tmp_path, layers=8)
    whole = T5ForConditionalGeneration.from_pretrained(folder).decoder.block
    predictor = build(backbone=folder, decoder_layers=asked)
    expected = [whole[index].state_dict() for index in kept]
    torch.testing.assert_close([block.state_dict() for block in predictor.backbone.decoder], expected)
    assert predictor.config.decoder_layers == len(kept)


@pytest.mark.parametrize("causal", [False, True])
def test_position_bias_equals_that_of_transformers_at_any_distance(causal):
    config = T5Config(d_model=8, d_kv=2, num_heads=4, is_decoder=causal)
    theirs, ours = (
        T5Attention(config, has_relative_attention_bias=True),
        PositionBias(config.to_dict(), causal),
    )
    ours.weight, place = theirs.relative_attention_bias.weight, torch.arange(300)
    found, expected = ours(place[:, None] - place), theirs.compute_bias(300, 300)[0]
    assert torch.equal(found.tril(), expected.tril()) if causal else torch.equal(found, expected)


@pytest.mark.parametrize("kind", ["relu", "gelu", "gated-relu", "gated-gelu", "gated-silu"])
def test_each_activation_equals_that_of_transformers(kind):
    config = T5Config(d_model=8, d_ff=16, feed_forward_proj=kind)
    theirs, ours, states = T5LayerFF(config).eval(), FeedForwardLayer(config.to_dict(), 0), torch.randn(5, 8)
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(ours(states), theirs(states))


def test_a_long_batch_is_encoded_in_parts_with_the_same_result(build, monkeypatch):
    predictor = build()
    queries = some_queries(predictor.graph)
    whole = all_scores(predictor, queries)
    for tokens in (5, 60):
        monkeypatch.setattr("kgflat.models.seq2seq.backbone._CACHED_TOKENS", tokens)
        torch.testing.assert_close(all_scores(predictor, queries), whole, atol=1e-4, rtol=1e-5)
