"""Two CPU processes do what one does. Run as a script, this file is the one launch behind all the checks."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny import random_graph
from torch.optim.optimizer import register_optimizer_step_pre_hook

import kgflat
from kgflat import KGFlatError
from kgflat.models import LinkPredictor, Seq2SeqPredictor, runs
from kgflat.processes import Team
from kgflat.training import CompletionModule


def calls_of(patch, owner, name):
    method, calls = getattr(owner, name), []
    patch.setattr(owner, name, lambda *args, **kwargs: calls.append(args) or method(*args, **kwargs))
    return calls


def first_gradients(run, backbone, devices):
    """Of one step of the embedding, the reader and the network; and how many examples this process had."""
    gradients = []

    def record_evidence(optimizer, *_):
        if isinstance(optimizer, torch.optim.Adagrad | torch.optim.AdamW):
            record(optimizer)

    def record(optimizer):
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        gradients.append(torch.cat([p.grad.flatten() for p in parameters if p.grad is not None]))

    with pytest.MonkeyPatch.context() as patch, register_optimizer_step_pre_hook(record_evidence):
        patch.setattr("kgflat.training.evidence.multiplies_bf16", lambda _: False)
        patch.setattr(CompletionModule, "on_before_optimizer_step", lambda _, optimizer: record(optimizer))
        losses = calls_of(patch, CompletionModule, "loss")
        model = kgflat.fit(
            random_graph(),
            run,
            backbone=backbone,
            max_steps=1,
            model={"embedding_steps": 1, "reader_steps": 1},
            data={"batch_size": 16 // devices},
            trainer={"devices": devices, "precision": "32-true"},
        )
    return {"gradients": gradients, "examples": len(losses[0][1]), "kept": model.provenance["kept"]}


def evaluation(run, ranks_file):
    model = kgflat.load(run)
    model.trust.fill_(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Seq2SeqPredictor, "batch_size", lambda *_: 11)
        calls = calls_of(patch, Seq2SeqPredictor, "budgeted_ranks")
        report = kgflat.evaluate(model, limit=53, ranks_file=ranks_file)
    return {"report": report, "ranked": sum(len(call[1]) for call in calls)}


def stopped_and_resumed(run, encoder, team):
    """The second process alone has a fast clock and gets a signal."""
    graph, now, rates = random_graph(entities=12, facts=20, held_out=3), [0.0], []

    def step(module, adam):
        now[0] += 1 + team.rank
        rates.append(adam.param_groups[0]["lr"])
        if len(rates) == 3 and not team.is_first:
            os.kill(os.getpid(), signal.SIGTERM)

    options = {"backbone": encoder, "max_time": "00:00:00:20", "model": {"predictor": "masked"}}
    options |= {"data": {"batch_size": 1}, "trainer": {"devices": 2}, "resume": True}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: now[0])
        patch.setattr(CompletionModule, "on_before_optimizer_step", step)
        saves = calls_of(patch, LinkPredictor, "save")
        with suppress(KeyboardInterrupt):
            kgflat.fit(graph, run, **options)
        stopped_at = len(rates)
        kgflat.fit(graph, run, **options)
    return {"stopped_at": stopped_at, "rates": rates, "saves": len(saves)}


def uneven_gradients(team):
    """One that is sparse, one that only the first process has, and one that neither has."""
    table, lonely, unused = (torch.zeros(3, 1, requires_grad=True) for _ in range(3))
    torch.nn.functional.embedding(torch.tensor([team.rank, 2]), table, sparse=True).sum().backward()
    if team.is_first:
        lonely.sum().backward()
    team.average_gradients([table, lonely, unused])
    return (
        table.grad.is_sparse,
        table.grad.to_dense().flatten().tolist(),
        lonely.grad.sum().item(),
        unused.grad,
    )


def launched(folder, backbone, encoder):
    results = first_gradients(folder / "run", backbone, devices=2)
    team = Team.launched()
    results |= evaluation(folder / "run", folder / "ranks.jsonl")
    results |= stopped_and_resumed(folder / "timed", encoder, team)
    results["uneven"] = uneven_gradients(team)
    with pytest.raises(KGFlatError, match="different models or queries"):
        kgflat.evaluate(kgflat.load(folder / "run"), limit=5, seed=team.rank)
    if team.is_first:
        kgflat.evaluate(kgflat.load(folder / "run"), limit=5, shard=False)
    everyones = team.gather(results)
    if team.is_first:
        torch.save(everyones, folder / "results.pt")


def test_two_processes_train_and_evaluate_as_one_does(backbone, encoder, tmp_path):
    environment = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
    environment |= {"MASTER_ADDR": "127.0.0.1", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, __file__, tmp_path, backbone, encoder]
    subprocess.run(command, env=os.environ | environment, check=True, timeout=300)
    first, second = torch.load(tmp_path / "results.pt")

    alone = first_gradients(tmp_path / "alone", backbone, devices=1)
    assert len(alone["gradients"]) == 3
    for expected, *found in zip(*(each["gradients"] for each in (alone, first, second)), strict=True):
        assert torch.equal(*found)
        assert (found[0] - expected).norm() < 1e-4 * expected.norm()
    assert first["examples"] + second["examples"] == alone["examples"]
    assert first["kept"]["validation"] == pytest.approx(alone["kept"]["validation"])

    alone = evaluation(tmp_path / "run", tmp_path / "alone.jsonl")
    assert first["report"] == second["report"] == alone["report"]
    assert first["ranked"] + second["ranked"] == alone["ranked"] > first["ranked"]
    assert (tmp_path / "ranks.jsonl").read_text() == (tmp_path / "alone.jsonl").read_text()

    assert first["stopped_at"] == second["stopped_at"] == 3
    assert first["rates"] == second["rates"]
    assert 6 < len(first["rates"]) <= 10  # at the faster clock's two seconds a step
    assert (first["saves"] > 0, second["saves"]) == (True, 0)
    assert runs.read_provenance(tmp_path / "timed")["fit"]["finished"]
    assert first["uneven"] == second["uneven"] == (True, [0.5, 0.5, 1], 1.5, None)


@pytest.mark.parametrize("sizes", [[3, 1, 4, 1, 5], [2]])
def test_the_shares_of_a_batch_weigh_every_example_once(sizes):
    weights = np.zeros(len(sizes))
    for rank in range(3):
        own, weight = Team(rank, 3).share(np.array(sizes))
        weights[own] += weight / np.array(sizes)[own].sum() / 3
    assert weights == pytest.approx(1 / sum(sizes))


if __name__ == "__main__":
    launched(Path(sys.argv[1]), *sys.argv[2:])
