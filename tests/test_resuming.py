"""A `fit` that is stopped, killed or out of disk."""

import os
import shutil
import signal
import time

import pytest
import safetensors.torch
import torch
from tiny import random_graph

import kgflat
from kgflat import KGFlatError
from kgflat.evidence.embedding import Embedding
from kgflat.evidence.reader import Reader
from kgflat.report import stored
from kgflat.training import CompletionModule
from kgflat.training.checkpoint import Checkpoint

# Epochs of three steps, each of two batches with dropout. The reader's steps span several of its rounds.
OPTIONS = {
    "max_steps": 8,
    "model": {"embedding_steps": 4, "reader_steps": 11, "dropout": 0.1, "warmup_steps": 2},
    "data": {"batch_size": 40, "validation_queries": 32},
    "trainer": {"accumulate_grad_batches": 2},
}
QUICK = {"max_steps": 4, "model": {"evidence": False}, "data": {"validation_queries": 4}}
EVERY_STEP = "checkpoint_seconds: 0"


@pytest.fixture(autouse=True)
def _ctrl_c():
    """A shell starts its background jobs with Ctrl-C ignored, which `fit` respects."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


@pytest.fixture
def fit(backbone, tmp_path):
    def fit(out="run", graph=None, **options):
        return kgflat.fit(graph or random_graph(), tmp_path / out, **{"backbone": backbone} | options)

    return fit


@pytest.fixture
def every_step(tmp_path):
    (tmp_path / "often.yaml").write_text(EVERY_STEP)
    return tmp_path / "often.yaml"


def on_call(patch, owner, name, actions):
    """Act before the calls of a method that have these numbers, from 1. Returns the calls so far."""
    method, calls = getattr(owner, name), []

    def counted(*args, **kwargs):
        calls.append(name)
        actions.get(len(calls), lambda: None)()
        return method(*args, **kwargs)

    patch.setattr(owner, name, counted)
    return calls


def send(number):
    return lambda: os.kill(os.getpid(), number)


def assert_same(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)
    assert model.provenance["kept"] == other.provenance["kept"]


def test_a_fit_that_is_stopped_in_every_stage_leaves_runs_and_ends_as_if_it_never_was(
    fit, tmp_path, monkeypatch
):
    last = []  # the weights after the last step, whichever are kept
    monkeypatch.setattr(CompletionModule, "on_train_end", lambda self: last.append(self.state_dict()))
    whole = fit("whole", **OPTIONS)
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    stops = [
        on_call(monkeypatch, Embedding, "loss", {2: send(signal.SIGTERM)}),
        on_call(monkeypatch, Reader, "loss", {6: send(signal.SIGINT)}),
        # Within an epoch, and then so that the validation after the second epoch is cut short.
        on_call(monkeypatch, CompletionModule, "loss", {2: send(signal.SIGTERM), 12: send(signal.SIGINT)}),
    ]
    for held in ("the evidence", "the evidence", "the model of step 1", "the"):
        with pytest.raises(KeyboardInterrupt, match=f"holds {held}.*--resume continues"):
            fit(resume=True, **OPTIONS)
        model = kgflat.load(tmp_path / "run")
        assert len(model.predict("e1", "r1")) == 10
        assert not model.provenance["fit"]["finished"]
    assert Checkpoint.read(tmp_path / "run").state["validating"]
    assert_same(fit(resume=True, **OPTIONS), whole)
    torch.testing.assert_close(*last, rtol=0, atol=0)
    assert [len(calls) for calls in stops] == [4, 11, 16]  # no step was taken twice
    assert not (tmp_path / "run" / "fit-checkpoint").exists()
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers


@pytest.mark.parametrize("limit", [{"max_steps": 7}, {"max_epochs": 2}])
def test_a_killed_fit_resumes_from_its_last_checkpoint(
    fit, encoder, tmp_path, monkeypatch, every_step, limit
):
    options = {
        "backbone": encoder,
        "model": {"predictor": "masked", "dropout": 0.1},
        "config": every_step,
    } | limit
    # A kill leaves the folder as it is at that moment. This one is within the second epoch of three steps.
    copy = {5: lambda: shutil.copytree(tmp_path / "run", tmp_path / "killed")}
    calls = on_call(monkeypatch, CompletionModule, "loss", copy)
    whole, steps = fit(**options), len(calls)
    assert_same(fit("killed", resume=True, **options), whole)
    assert len(calls) == steps + steps - 4


def test_a_resumed_fit_has_only_the_rest_of_its_time_and_of_its_schedule(fit, monkeypatch):
    now, rates = [0.0], []

    def step(_, adam):
        now[0] += 1
        rates.append(adam.param_groups[0]["lr"])

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(CompletionModule, "on_before_optimizer_step", step)
    options = QUICK | {"max_steps": None, "max_time": "00:00:00:15"}
    fit("whole", **options)
    whole, rates[:] = rates.copy(), []
    on_call(monkeypatch, CompletionModule, "loss", {7: send(signal.SIGTERM)})
    with pytest.raises(KeyboardInterrupt):
        fit(**options)
    now[0] += 1000
    fit(resume=True, **options)
    assert rates == pytest.approx(whole)
    assert 10 < len(whole) < 15


def test_only_the_same_fit_resumes_and_no_other_is_lost(fit, tmp_path, monkeypatch):
    calls = on_call(monkeypatch, CompletionModule, "loss", {1: send(signal.SIGTERM)})
    with pytest.raises(KeyboardInterrupt):
        fit(**QUICK)
    with pytest.raises(KGFlatError, match="unfinished fit"):
        fit(**QUICK)
    with pytest.raises(KGFlatError, match="begun on another graph"):
        fit(graph=random_graph(seed=1), resume=True, **QUICK)
    with pytest.raises(KGFlatError, match=r"begun with --trainer\.max_steps 4, not 5"):
        fit(resume=True, **QUICK | {"max_steps": 5})
    path = tmp_path / "run" / "fit-checkpoint" / "state.safetensors"
    content = path.read_bytes()
    for damaged in (content[:-9], content[:-1] + bytes([content[-1] ^ 1])):
        path.write_bytes(damaged)
        with pytest.raises(KGFlatError, match=r"cannot resume from .* delete it to start afresh"):
            fit(resume=True, **QUICK)
    path.unlink()
    finished = fit(resume=True, **QUICK)
    assert_same(fit(resume=True, **QUICK), finished)
    assert len(calls) == 1 + 4
    with pytest.raises(KGFlatError, match="begun with --seed_everything 0, not 1"):
        fit(resume=True, seed=1, **QUICK)


def test_overwriting_drops_another_fits_checkpoint_and_a_report_keeps_to_the_model_held(
    fit, tmp_path, monkeypatch
):
    quick = QUICK | {"trainer": {"log_every_n_steps": 1}}
    on_call(monkeypatch, CompletionModule, "loss", {1: send(signal.SIGTERM), 8: lambda: 1 / 0})
    with pytest.raises(KeyboardInterrupt):
        fit(**quick)
    assert fit(resume=True, overwrite=True, seed=1, **quick).provenance["config"]["seed_everything"] == 1
    curves = stored.curves(tmp_path / "run")
    assert len(curves["train/loss"]) == 4
    with pytest.raises(ZeroDivisionError):
        fit(overwrite=True, **quick | {"max_steps": 30})
    assert len(list(tmp_path.glob("run/logs/*/metrics.csv"))) == 3
    assert stored.curves(tmp_path / "run") == curves


def test_a_stop_in_the_evidence_replaces_no_trained_model(fit, world_run, tmp_path, monkeypatch):
    shutil.copytree(world_run, tmp_path / "run")
    on_call(monkeypatch, Embedding, "loss", {1: send(signal.SIGINT)})
    with pytest.raises(KeyboardInterrupt, match="still holds its earlier model"):
        fit(overwrite=True, **OPTIONS)
    assert kgflat.load(tmp_path / "run").graph.name == "world"


def test_a_full_disk_keeps_the_checkpoint_before_and_training_goes_on(
    fit, tmp_path, monkeypatch, every_step, caplog
):
    save, steps = safetensors.torch.save_file, []

    def filling(tensors, path, metadata=None):
        save(tensors, path, metadata)
        if metadata and (last := Checkpoint.read(tmp_path / "run")) and last.state["step"]:
            steps.append(last.state["step"])
            os.truncate(path, 100)
            raise OSError("No space left on device")

    monkeypatch.setattr(safetensors.torch, "save_file", filling)
    assert fit(config=every_step, **QUICK).provenance["fit"]["finished"]
    assert steps == [1, 1]
    assert "No space left" in caplog.text


@pytest.mark.parametrize(
    ("owner", "spoil", "cause"),
    [
        (Reader, lambda loss: loss * torch.nan, "the reader's loss is nan at step 0"),
        (CompletionModule, lambda loss: loss + torch.inf, "the loss is inf at step 0"),
        (CompletionModule, lambda loss: (0 * loss).sqrt(), "the weights are nan after step 1"),
    ],
)
def test_a_loss_that_is_not_finite_is_reported_and_nothing_saved(
    fit, tmp_path, monkeypatch, owner, spoil, cause
):
    loss = owner.loss
    monkeypatch.setattr(owner, "loss", lambda *args: spoil(loss(*args)))
    with pytest.raises(KGFlatError, match=cause):
        fit(max_steps=1, data={"validation_queries": 0})
    assert not (tmp_path / "run" / "model").exists()
