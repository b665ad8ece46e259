"""A GPU gives the CPU's results. The other tests also use a GPU, where they leave the device open."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from tiny import random_graph

import kgeditor
import kgflat
from kgeditor.methods import EditMethod
from kgflat.graph.edits import as_edits
from kgflat.graph.queries import Examples, examples_of
from kgflat.models import DensePredictor
from kgflat.models.patch import Patch
from kgflat.models.seq2seq.scorer import Scorer
from kgflat.search import Search

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def on_both(model, compute):
    return compute(deepcopy(model).cuda()), compute(model)


def first_query(model):
    head, relation, _, *time = model.graph.facts("test")[0]
    return head, relation, None, *time


def test_scores_predictions_and_ranks_agree(any_model):
    facts = any_model.graph.facts("test")
    queries = [(head, relation, None, *time) for head, relation, _, *time in facts]
    gpu, cpu = on_both(any_model, lambda model: model.score(facts))
    assert gpu == pytest.approx(cpu, abs=1e-3)
    gpu, cpu = on_both(
        any_model, lambda model: [p.score for found in model.predict_batch(queries) for p in found]
    )
    assert gpu == pytest.approx(cpu, abs=1e-3)
    gpu, cpu = on_both(any_model, lambda model: kgflat.evaluate(model, progress=False)["mrr"])
    assert gpu == pytest.approx(cpu, abs=1e-3)


def test_beams_agree(build):
    model = build(evidence=False, objective="vocabulary", search=Search("beam", 5, length_penalty=1))
    gpu, cpu = on_both(model, lambda model: [found.entity for found in model.predict("e1", "r0", k=5)])
    assert gpu == cpu


def test_gradients_agree(any_model):
    examples = Examples.group(examples_of(any_model.graph.train[:20]))

    def gradients(model):
        model.train().log_probs(examples, hide_answers=True).mean().backward()
        return torch.cat(
            [p.grad.to_dense().flatten().cpu() for p in model.parameters() if p.grad is not None]
        )

    gpu, cpu = on_both(any_model, gradients)
    assert (gpu - cpu).norm() < 1e-3 * cpu.norm()


def test_bf16_scores_are_summed_in_single_precision(any_model):
    facts = any_model.graph.facts("test")
    exact = np.array(any_model.score(facts))
    with torch.autocast("cuda", torch.bfloat16), any_model.cuda().answering():
        found = any_model.log_probs(Examples.singly(examples_of(any_model.graph.test, ["tail"])))
    assert found.dtype == torch.float32
    assert found.cpu().numpy() == pytest.approx(exact, rel=0.03, abs=0.03)


def test_packed_bf16_finds_nearly_the_same_scores(any_model):
    exact = [each.score for each in any_model.predict_batch([first_query(any_model)])[0]]
    with any_model.cuda().in_precision("bf16"):
        (found,) = any_model.predict_batch([first_query(any_model)])
    assert [each.score for each in found] == pytest.approx(exact, rel=0.03, abs=0.1)


def test_a_step_never_waits(build, monkeypatch):
    usual, rounds = Scorer.expand, []

    def expand(scorer, opened):
        rounds.append(opened)
        torch.cuda.set_sync_debug_mode("error")
        try:
            return usual(scorer, opened)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Scorer, "expand", expand)
    build().cuda().predict("e1", "r0")
    assert len(rounds) > 1


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_run_trained_on_a_gpu_has_learned_and_opens_on_a_cpu(backbone, precision, tmp_path):
    graph = random_graph(entities=12, facts=40, held_out=0)
    options = {"model": {"evidence": False, "learning_rate": 0.01}, "trainer": {"precision": precision}}
    model = kgflat.fit(graph, tmp_path, backbone=backbone, max_steps=150, device="cuda", **options)
    scores = model.score(graph.facts("train"))
    assert model.device.type == "cuda"
    assert np.mean(scores) > -np.log(12) + 0.5
    assert kgflat.load(tmp_path, "cpu").score(graph.facts("train")) == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize("method", ["kgeditor", "ke", "mend", "finetune", "k-adapter", "calinet", "lookup"])
def test_an_edit_has_the_same_effect(any_build, method):
    base = any_build()
    rows = as_edits(examples_of(base.graph.test[:2], ["tail"]))
    editor = EditMethod.named(method).create(
        base, {"steps": 2} if method in ("finetune", "k-adapter") else {}
    )

    def edited(model):
        with deepcopy(editor).to(model.device).eval().applied(model, rows), model.answering():
            return model.log_probs(Examples.singly(rows)).tolist()

    gpu, cpu = on_both(base, edited)
    assert gpu == pytest.approx(cpu, abs=0.02)


def test_edits_made_on_a_gpu_open_on_a_cpu(any_build, tmp_path):
    model = any_build().cuda()
    editor = kgeditor.Editor(model)
    editor.add_entity("purple fox")
    editor.add("e1", "r0", "purple fox")
    model.save(tmp_path / "run")
    gpu, cpu = (each.predict("e1", "r0")[0] for each in (model, kgflat.load(tmp_path / "run", "cpu")))
    assert (gpu.name, gpu.score) == ("purple fox", pytest.approx(cpu.score, abs=1e-3))


class Recurrent(DensePredictor, key="recurrent"):
    def __init__(self, graph):
        super().__init__(graph)
        self.table, self.lstm = torch.nn.Embedding(len(graph.entities), 8), torch.nn.LSTM(8, 8)
        self.head = torch.nn.Linear(8, len(graph.entities))
        self.head.weight = self.table.weight

    def logits(self, entity, relation, tick):
        return self.head(self.lstm(self.table(entity)[None])[0][0])


def test_recurrent_and_tied_weights_are_saved_from_a_gpu(tmp_path):
    model = Recurrent.create(random_graph(), {}).cuda()
    model.save(tmp_path / "run")
    assert kgflat.load(tmp_path / "run", "cpu").fingerprint() == model.fingerprint()


def test_a_patch_moves_with_its_model(build):
    model, name = build(), "decoder.1.layer.2.DenseReluDense.wo.weight"
    model.change = Patch({name: model.backbone.get_parameter(name).detach()})
    assert model.cuda().change.weights[name].is_cuda
