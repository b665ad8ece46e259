"""`fit`: budgets, schedules, the model that is kept, logs and recipes."""

import csv
import itertools
import signal
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from tiny import random_graph

import kgflat
from kgflat import KGFlatError
from kgflat.graph import BENCHMARKS
from kgflat.training import CompletionModule

EXPERIMENTS = Path(__file__).parents[1] / "experiments"
# Those under editing/ and sweeps/ are not for `kgflat fit`.
RECIPES = sorted(
    path
    for path in EXPERIMENTS.rglob("*.yaml")
    if path.relative_to(EXPERIMENTS).parts[0] not in ("editing", "sweeps")
)
NO_EVIDENCE = {"evidence": False}


@pytest.fixture
def fit(backbone, tmp_path):
    def fit(graph=None, out="run", **options):
        return kgflat.fit(graph or random_graph(), tmp_path / out, **{"backbone": backbone} | options)

    return fit


def logged(run, key):
    with (run / "logs" / "version_0" / "metrics.csv").open() as file:
        return [float(row[key]) for row in csv.DictReader(file) if row[key]]


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_recipe_runs_two_steps(fit, backbone, encoder, recipe):
    options = yaml.safe_load(recipe.read_text())
    name = options.get("data", {}).get("graph", "UMLS")
    tiny = encoder if options["model"].get("predictor") == "masked" else backbone
    assert name in BENCHMARKS
    graph = random_graph(temporal=name == "ICEWS14", held_out=3)
    assert fit(graph, config=recipe, backbone=tiny, max_steps=2).provenance["kept"]["step"] in (1, 2)


def test_the_network_learns_its_facts(fit, untied_backbone):
    graph = random_graph(entities=12, facts=20, held_out=0)
    settings = NO_EVIDENCE | {"learning_rate": 0.01, "embedding_rate_scale": 1}
    assert (
        kgflat.evaluate(fit(graph, backbone=untied_backbone, max_steps=150, model=settings), split="train")[
            "mrr"
        ]
        > 0.9
    )


@pytest.mark.parametrize("limit", [{"max_steps": 10}, {"max_epochs": 2}])
def test_the_rate_falls_to_zero_with_steps_or_epochs(fit, tmp_path, limit):
    settings = NO_EVIDENCE | {"warmup_steps": 0, "learning_rate": 0.001}
    fit(**limit, model=settings, data={"batch_size": 96, "max_answers": 1}, trainer={"log_every_n_steps": 1})
    assert logged(tmp_path / "run", "train/rate") == pytest.approx(np.arange(10, 0, -1) / 10_000)


def test_the_rate_follows_a_time_limit_that_covers_everything(fit, tmp_path, monkeypatch):
    # The clock moves a second for each training step, and five for each validation batch.
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    for hook, seconds in (("on_before_backward", 1), ("on_validation_batch_start", 5)):
        monkeypatch.setattr(CompletionModule, hook, lambda *_, s=seconds: now.__setitem__(0, now[0] + s))
    settings = NO_EVIDENCE | {"warmup_steps": 0, "learning_rate": 0.001}
    fit(max_time="00:00:01:00", model=settings, trainer={"log_every_n_steps": 1})
    rates = logged(tmp_path / "run", "train/rate")
    assert 54 <= now[0] <= 60
    assert rates == sorted(rates, reverse=True)
    assert rates[-1] < 0.05 * rates[0]
    assert len(logged(tmp_path / "run", "val/mrr")) == 3


def test_the_best_model_is_kept_and_not_the_last(fit, tmp_path, monkeypatch):
    ranks = iter([4, 1, 2])
    monkeypatch.setattr("kgflat.training.module.filtered_ranks", lambda *_: torch.tensor([next(ranks)]))
    weights = []
    monkeypatch.setattr(
        CompletionModule, "on_validation_start", lambda self: weights.append(self.predictor.prompts + 0)
    )
    model = fit(max_steps=6, model=NO_EVIDENCE)
    assert model.provenance["kept"] == {
        "step": 4,
        "validation": {"mrr": 1, "hits@1": 1, "hits@10": 1, "mrr_se": None, "rank_cap": 40},
    }
    assert [torch.equal(model.prompts, prompts) for prompts in weights] == [False, True, False]


@pytest.mark.parametrize("trust", [0, 0.5])
def test_a_network_that_only_harms_is_left_out(fit, monkeypatch, trust):
    monkeypatch.setattr(
        "kgflat.training.seq2seq.calibrate_network", lambda model, *_: model.trust.fill_(trust)
    )
    ranks = itertools.count(1)
    monkeypatch.setattr("kgflat.training.module.filtered_ranks", lambda *_: torch.tensor([next(ranks)]))
    model = fit(max_steps=3)
    assert (model.provenance["kept"]["step"], model.trust.item()) == (0, 0)


@pytest.mark.parametrize("valid", ["empty", "train", "test"])
def test_without_usable_validation_facts_the_last_model_is_kept(fit, valid):
    graph = random_graph()
    model = fit(replace(graph, valid=[] if valid == "empty" else graph.split(valid)[:5]), max_steps=3)
    assert model.provenance["kept"] == {"step": 3, "validation": None}


def test_a_single_fact_is_enough(fit):
    model = fit([("Oslo", "capital of", "Norway")], max_epochs=2)
    assert [prediction.entity for prediction in model.predict("Oslo", "capital of")] == ["Norway", "Oslo"]


def test_the_reading_options_reach_the_reader(fit, tmp_path):
    (tmp_path / "facts.txt").write_text("in|Norway|Oslo\nin|Norway|Bergen\n")
    data = {"read": {"columns": "3,1,2", "header": 0}, "read.separator": "|", "read.split": "none"}
    model = fit(tmp_path / "facts.txt", max_steps=1, model=NO_EVIDENCE, data=data)
    assert sorted(model.graph.facts("train")) == [("Bergen", "in", "Norway"), ("Oslo", "in", "Norway")]


def test_a_run_records_its_config_which_repeats_it(backbone, tmp_path):
    first = kgflat.fit(
        "world", tmp_path / "a", backbone=backbone, max_steps=2, seed=7, data={"validation_queries": 0}
    )
    assert first.provenance["seed"] == 7
    assert first.provenance["versions"]["torch"] == torch.__version__.partition("+")[0]
    config = tmp_path / "a" / "config.yaml"
    assert yaml.safe_load(config.read_text())["model"]["description_tokens"] == 20
    torch.testing.assert_close(
        kgflat.fit("world", tmp_path / "b", config=config).state_dict(), first.state_dict()
    )
    assert not torch.equal(kgflat.fit("world", tmp_path / "c", config=config, seed=8).prompts, first.prompts)


def test_a_run_is_overwritten_only_when_told_and_survives_a_failed_attempt(fit, tmp_path):
    fit(max_steps=1)
    with pytest.raises(KGFlatError, match="already holds a run"):
        fit(max_steps=1)
    with pytest.raises(KGFlatError, match="cannot load the backbone"):
        fit(max_steps=1, overwrite=True, backbone=tmp_path / "missing")
    assert kgflat.load(tmp_path / "run").has_evidence
    assert not fit(max_steps=1, overwrite=True, model=NO_EVIDENCE).has_evidence


def test_a_fit_that_fails_in_its_first_step_replaces_no_run(fit, tmp_path, monkeypatch):
    kept = fit(max_steps=1, model=NO_EVIDENCE).provenance
    monkeypatch.setattr(CompletionModule, "on_before_backward", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(max_steps=1, overwrite=True)
    with pytest.raises(KGFlatError, match="fast_dev_run would replace"):
        fit(overwrite=True, trainer={"fast_dev_run": True})
    assert kgflat.load(tmp_path / "run").provenance == kept


def test_an_interrupted_fit_leaves_a_run_and_does_not_exit(fit, tmp_path, monkeypatch):
    def interrupt(self, *_):
        if self.global_step == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(CompletionModule, "on_train_batch_start", interrupt)
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt, match="holds the model of step 2"):
        fit(max_steps=30, model={"reader_steps": 2})
    assert kgflat.load(tmp_path / "run").network_weight > 0
    assert signal.getsignal(signal.SIGINT) is handler


def callback(name, **init_args):
    return {"callbacks": [{"class_path": name, "init_args": init_args}]}


@pytest.mark.parametrize(
    ("trainer", "last_step"),
    [
        ({"precision": "bf16-mixed"}, 4),
        ({"accumulate_grad_batches": 2, "inference_mode": True}, 4),
        ({"check_val_every_n_epoch": 5}, 4),
        ({"val_check_interval": 100}, 4),
        ({"max_time": "00:01:00:00", **callback("EarlyStopping", monitor="val/mrr", mode="max")}, 4),
        (callback("ModelCheckpoint", monitor="val/mrr"), 4),
        ({"max_time": {"microseconds": 1}, "min_steps": 4}, 4),
        ({"fast_dev_run": True}, 1),
    ],
)
def test_lightnings_options_work_and_the_last_step_is_validated(fit, monkeypatch, trainer, last_step):
    validated, rates = [], []
    monkeypatch.setattr(
        CompletionModule, "on_validation_start", lambda self: validated.append(self.global_step)
    )
    monkeypatch.setattr(
        CompletionModule, "on_before_optimizer_step", lambda _, adam: rates.append(adam.param_groups[0]["lr"])
    )
    fit(max_steps=4, model={"reader_steps": 2}, trainer=trainer)
    assert (validated[0], validated[-1], len(rates)) == (0, last_step, last_step)
    assert len(set(validated)) == len(validated)
    assert min(rates) > 0


@pytest.mark.parametrize(
    ("trainer", "cause"),
    [
        ({"limit_val_batches": 0.25}, "limit_val_batches"),
        (callback("EarlyStopping", monitor="val_loss"), "val_loss"),
        ({"precision": "bf16-true"}, "32-true or bf16-mixed"),
        ({"accumulate_grad_batches": 0}, "at least 1"),
    ],
)
def test_lightnings_complaints_are_mistakes(fit, trainer, cause):
    with pytest.raises(KGFlatError, match=cause):
        fit(max_steps=np.int64(2), model=NO_EVIDENCE, trainer=trainer)


def test_fit_leaves_the_callers_random_state_alone(fit):
    state = torch.get_rng_state()
    fit(max_steps=1, model=NO_EVIDENCE, device="cpu:0")
    assert torch.equal(torch.get_rng_state(), state)


def test_wandb_gets_the_config_and_the_metrics_when_asked(fit, tmp_path, monkeypatch):
    import wandb

    seen = {}
    monkeypatch.setattr(
        CompletionModule,
        "on_fit_end",
        lambda _: seen.update(wandb.run.config, mrr=wandb.run.summary["val/mrr"]),
    )
    logger = {"class_path": "WandbLogger", "init_args": {"save_dir": str(tmp_path), "offline": True}}
    model = fit(max_steps=1, model=NO_EVIDENCE, trainer={"logger": logger})
    assert seen["model"]["evidence"] is False
    assert seen["mrr"] == pytest.approx(model.provenance["kept"]["validation"]["mrr"])
    assert wandb.run is None
