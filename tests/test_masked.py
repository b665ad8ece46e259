"""The masked predictor: its sums against transformers', its editing contract, `fit` and imports."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import yaml
from tiny import random_graph, save_encoder
from transformers import AutoModel, AutoModelForMaskedLM, AutoTokenizer

import kgflat
from kgflat import KGFlatError
from kgflat.cli import main
from kgflat.graph.queries import Examples, examples_of
from kgflat.models import MaskedPredictor
from kgflat.models.editable import NEWCOMER_SHARE
from kgflat.models.extra_ffn import ExtraFFN
from kgflat.models.slots import Fired
from kgflat.text import Wording

MASKED = {"predictor": "masked"}
QUERIES = np.array([[1, 0, 0], [2, 3, 0], [4, 5, 0]])


def table(model, queries=QUERIES):
    """Log-probabilities `[queries, entities]`."""
    entities = len(model.graph.entities)
    rows = np.column_stack([queries.repeat(entities, 0), np.tile(np.arange(entities), len(queries))])
    with model.answering():
        return model.log_probs(Examples.singly(rows)).view(len(queries), entities)


def asking(queries):
    return Examples.singly(np.column_stack([queries, np.zeros(len(queries), dtype=int)]))


def grown(graph, *names):
    return replace(
        graph,
        entities=graph.entities + names,
        entity_names=graph.entity_names + names,
        entity_descriptions=graph.entity_descriptions + ("old city",) * len(names),
        relations=(*graph.relations, "new"),
        relation_names=(*graph.relation_names, "capital of"),
    )


@pytest.mark.parametrize("kind", ["bert", "distilbert"])
def test_entity_tokens_come_from_transformers_states(build_masked, tmp_path, kind):
    folder = save_encoder(tmp_path, kind)
    model = build_masked(backbone=folder)
    graph = model.graph
    texts = [" ".join(pair) for pair in zip(graph.entity_names, graph.entity_descriptions, strict=True)]
    batch = AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
    weights = batch.attention_mask[..., None]
    states = AutoModel.from_pretrained(folder)(batch.input_ids, batch.attention_mask).last_hidden_state
    means = (states * weights).sum(1) / weights.sum(1)
    assert torch.cosine_similarity(model.entities, means - means.mean(0)).min() > 0.9999


@pytest.mark.parametrize("edited", [False, True])
def test_scores_top_k_ranks_and_forks_agree(build_masked, monkeypatch, edited):
    model = build_masked()
    forks = model.forks(asking(QUERIES), with_states=True)
    assert [field.tolist() for field in forks[:4]] == [[0, 1, 2], [0] * 3, [40] * 3, [-math.inf] * 3]
    assert model.forks(asking(QUERIES), with_states=False).states.shape == (3, 0)
    expected = forks.log_probs.detach().view(3, 40).clone()
    if edited:
        torch.manual_seed(0)
        model.change = ExtraFFN(torch.randn(4, 16), torch.ones(4), 0.1 * torch.randn(4, 16))

        def fired(queries):
            query = torch.from_numpy(np.flatnonzero(queries[:, 0] == 2))
            return Fired(query, torch.full_like(query, 7), torch.full((len(query),), 5.0))

        monkeypatch.setattr(model, "fired", fired)
        vectors, rows = model.output_vectors()
        expected += (model.ffn(forks.states) @ vectors[rows].T).detach()
        expected[1, 7] += 5
        assert torch.equal(model.forks(asking(QUERIES), with_states=True).log_probs, forks.log_probs)
    expected = expected.log_softmax(1)
    torch.testing.assert_close(table(model), expected, atol=1e-4, rtol=0)

    allowed = (torch.arange(40) % 2 == 1).expand(3, -1)
    entities, scores = model.top_k(QUERIES, allowed, 45)
    best = expected.masked_fill(~allowed, -math.inf).topk(20)
    assert torch.equal(entities[:, :20], best.indices)
    assert (entities[:, 20:] == -1).all()
    torch.testing.assert_close(scores[:, :20], best.values)
    examples = Examples.singly(np.column_stack([QUERIES, best.indices[range(3), [0, 4, 15]]]))
    assert model.ranks(examples, allowed, None).tolist() == [1, 5, 16]
    assert model.ranks(examples, allowed, 10).tolist() == [1, 5, 11]


def test_ties_count_against_the_answer(build_masked):
    model = build_masked(prior=False)
    model.entities.data.zero_()
    model.entity_bias.data[0] = 5e-5
    assert model.ranks(asking(QUERIES), torch.ones(3, 40, dtype=torch.bool), None).tolist() == [40] * 3


def test_a_hidden_answer_is_scored_as_if_the_graph_lacked_it(build_masked):
    graph = random_graph()
    whole, lacking = build_masked(graph), build_masked(replace(graph, train=graph.train[1:]))
    lacking.load_state_dict(whole.state_dict())
    examples = Examples.singly(examples_of(graph.train[:1]))
    torch.testing.assert_close(whole.log_probs(examples, hide_answers=True), lacking.log_probs(examples))
    assert (whole.log_probs(examples) > lacking.log_probs(examples)).all()


def test_text_stays_text(build_masked):
    graph = random_graph()
    model = build_masked(replace(graph, entity_names=("[MASK] [SEP] ［CLS］ [PAD]", *graph.entity_names[1:])))
    (tokens,) = model.layout.queries(model.graph, np.array([[0, 0, 0]]), {})
    assert [tokens.count(control) for control in (0, 2, 3, 4)] == [0, 1, 2, 1]


def test_wordings_are_what_is_read(build_masked):
    graph = random_graph()
    descriptions = ("", "Réd  fox, owls of the bay", *graph.entity_descriptions[2:])
    model = build_masked(replace(graph, entity_descriptions=descriptions))
    (wording,) = model.wordings([1])
    assert wording == (graph.entity_names[1], "Réd  fox, owl")
    lengths = [len(vectors) for vectors in model.input_vectors([wording, Wording("")])]
    assert lengths == [len(wording.name.split()) + 4, 0]
    usual = table(model)
    with model.reworded({1: wording}):
        assert torch.equal(table(model), usual)
    with model.reworded({1: Wording("new city")}):
        assert torch.isclose(table(model), usual, atol=1e-4).all(1).tolist() == [False, True, True]


def test_the_time_is_read(build_masked):
    early, late = table(build_masked(random_graph(temporal=True)), np.array([[1, 0, 1998], [1, 0, 2001]]))
    assert not torch.allclose(early, late, atol=1e-3)


def test_the_graph_grows_and_shrinks_back(build_masked):
    model = build_masked()
    graph, usual, weights = model.graph, table(model), {k: v.clone() for k, v in model.state_dict().items()}
    new_queries = np.array([[40, 0, 0], [41, 0, 0], [1, 7, 0]])
    model.graph = grown(graph, "new bay", "owl")
    model.follow_graph()
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    assert model.paths.tolist() == [[entity] for entity in range(42)]
    assert len(model.output_vectors()[0]) == 42
    assert torch.equal(table(model)[:, :40].argsort(), usual.argsort())
    scores = table(model, new_queries)
    assert scores[:, 40:].exp().numpy() == pytest.approx(NEWCOMER_SHARE / 40, rel=1e-4)
    assert scores.logsumexp(1).numpy() == pytest.approx(0, abs=1e-5)
    assert not torch.allclose(scores[0], scores[1], atol=1e-3)

    model.graph = grown(graph, "owl")
    model.follow_graph()
    torch.testing.assert_close(table(model, new_queries[:1])[0], scores[1, :41], atol=1e-3, rtol=0)
    model.graph = graph
    model.follow_graph()
    assert torch.equal(table(model), usual)


def test_every_ffn_site_reaches_the_scores(build_masked):
    model = build_masked()
    usual = table(model)
    for site in model.ffn_sites().values():
        with site.register_forward_hook(lambda _, inputs, output: output + inputs[0].flip(1)):
            assert not torch.allclose(table(model), usual, atol=1e-3)


def test_a_run_loads_without_its_backbone(build_masked, encoder, tmp_path):
    model = build_masked(backbone=str(shutil.copytree(encoder, tmp_path / "backbone")))
    model.save(tmp_path / "run")
    shutil.rmtree(tmp_path / "backbone")
    assert torch.equal(table(kgflat.load(tmp_path / "run", "cpu")), table(model))
    kinds = {path.suffix for path in (tmp_path / "run" / "model").rglob("*") if path.is_file()}
    assert kinds == {".json", ".safetensors"}


def test_the_network_learns_its_facts(encoder, tmp_path):
    graph = random_graph(entities=12, facts=20, held_out=0)
    settings = MASKED | {"learning_rate": 0.01, "embedding_rate_scale": 1, "prior": False}
    model = kgflat.fit(graph, tmp_path, backbone=encoder, max_steps=80, model=settings)
    assert kgflat.evaluate(model, split="train")["mrr"] > 0.9


def test_the_commands_work_and_the_config_repeats_the_run(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("facts.tsv").write_text("Oslo\tin\tNorway\nBergen\tin\tNorway\n")
    for command in (
        f"fit --model.predictor masked --model.backbone {encoder} --data.graph facts.tsv --out a"
        " --trainer.max_steps 2",
        "fit --config a/config.yaml --out b",
        "predict --run a --head Oslo --relation in",
    ):
        assert main(command.split()) == 0
    torch.testing.assert_close(kgflat.load("a").state_dict(), kgflat.load("b").state_dict(), atol=0, rtol=0)
    kgflat.fit(random_graph(), "c", config="a/config.yaml")
    assert main(["test", "--run", "c"]) == 0


@pytest.mark.parametrize(
    ("options", "masked"),
    [
        ("--config masked.yaml", True),
        ("--model.prior false --model.predictor=masked", True),
        ('--model {"predictor":"masked"}', True),
        ("-c masked.yaml --model.predictor seq2seq", False),
    ],
)
def test_the_options_follow_the_predictor(tmp_path, monkeypatch, capsys, options, masked):
    monkeypatch.chdir(tmp_path)
    Path("masked.yaml").write_text("model:\n  predictor: masked\n")
    with pytest.raises(SystemExit):
        main(["fit", *options.split(), "--print_config"])
    config = yaml.safe_load(capsys.readouterr().out)
    model = config["model"]
    assert [model["predictor"] == "masked", "MiniLM" in model["backbone"], "prior" in model] == [masked] * 3
    assert ("evidence" in model, config["data"]["batch_size"]) == ((False, 64) if masked else (True, 16))


def test_mistakes_name_their_cause(backbone, encoder, tmp_path):
    for settings, cause in [
        ({"backbone": encoder}, "needs --model.predictor masked"),
        (MASKED | {"backbone": backbone}, "needs --model.predictor seq2seq"),
        ({"predictor": "bert"}, "must be seq2seq, masked, triple or a class path"),
        (MASKED | {"evidence": False}, "unknown option --model.evidence"),
        (MASKED | {"backbone": encoder, "description_tokens": 500}, "lower description_tokens"),
    ]:
        with pytest.raises(KGFlatError, match=cause):
            kgflat.fit(random_graph(), tmp_path, max_steps=1, model=settings)


@pytest.fixture
def checkpoint(tmp_path):
    """For `random_graph`, with the entities and relations as added tokens."""
    folder = save_encoder(tmp_path / "checkpoint", model_class=AutoModelForMaskedLM, extra_tokens=43)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([f"[E{i}]" for i in range(40)] + [f"[R{i}]" for i in range(3)], special_tokens=True)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def pickle_weights(folder, **extra):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    torch.save(weights | extra, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


@pytest.mark.parametrize("pickled", [False, True])
def test_an_imported_checkpoint_gives_transformers_logits(checkpoint, tmp_path, pickled):
    graph, tokenizer = random_graph(), AutoTokenizer.from_pretrained(checkpoint)
    known = f"[E1] {graph.entity_names[1]} {graph.entity_descriptions[1]}"
    relation = f"[R2] {graph.relation_names[2]}"
    texts = [f"{known} [SEP] {relation} [MASK]", f"[MASK] {relation} [SEP] {known}"]
    ids = tokenizer(texts, return_tensors="pt").input_ids
    logits = AutoModelForMaskedLM.from_pretrained(checkpoint)(ids).logits[ids == tokenizer.mask_token_id]
    if pickled:
        pickle_weights(checkpoint)
    MaskedPredictor.from_checkpoint(checkpoint, graph).save(tmp_path / "run")
    scores = table(kgflat.load(tmp_path / "run", "cpu"), np.array([[1, 4, 0], [1, 5, 0]]))
    torch.testing.assert_close(scores, logits[:, -43:-3].log_softmax(1), atol=1e-4, rtol=0)


def test_a_checkpoint_that_does_not_fit_is_refused(checkpoint, encoder, backbone, tmp_path):
    def refused(folder, cause, entities=40, **options):
        with pytest.raises(KGFlatError, match=cause):
            MaskedPredictor.from_checkpoint(folder, random_graph(entities=entities), **options)

    refused(tmp_path / "missing", "not a folder")
    refused(backbone, "t5 model")
    refused(checkpoint, "41 entities and 3 relations", entities=41)
    refused(save_encoder(tmp_path / "headless", extra_tokens=43), "lack cls.predictions")
    for file in checkpoint.glob("tokenizer*"):
        file.unlink()
    refused(checkpoint, "no tokenizer")
    MaskedPredictor.from_checkpoint(checkpoint, random_graph(), tokenizer=encoder)
    config = json.loads((checkpoint / "config.json").read_text())
    (checkpoint / "config.json").write_text(json.dumps(config | {"vocab_size": config["vocab_size"] + 1}))
    refused(checkpoint, "in the size that", entities=41, tokenizer=encoder)


def test_a_checkpoints_pickle_is_never_run(checkpoint, tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    pickle_weights(checkpoint, marker=Marker())
    with pytest.raises(KGFlatError, match="plain tensors"):
        MaskedPredictor.from_checkpoint(checkpoint, random_graph())
    assert not (tmp_path / "ran").exists()
