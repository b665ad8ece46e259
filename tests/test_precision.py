"""Lower precisions round the network's products, and nothing else."""

import json

import pytest
import torch

import kgflat
from kgflat import matmul
from kgflat.cli.commands import main
from kgflat.models import devices
from kgflat.models.patch import Patch

CPU = torch.device("cpu")
LOWER = [
    pytest.param(name, marks=pytest.mark.skipif(not usable, reason=f"this processor has no {name}"))
    for name, usable in (("bf16", devices.multiplies_bf16(CPU)), ("int8", devices.multiplies_int8(CPU)))
]


@pytest.mark.parametrize("precision", LOWER)
def test_scores_are_close_and_exact_again_afterwards(any_build, precision):
    model = any_build()
    facts, exact = model.graph.facts("test"), model.score(model.graph.facts("test"))
    with model.in_precision(precision):
        rounded = model.score(facts)
        with model.packed():  # as `evaluate` enters it
            assert model.score(facts) == rounded
        with model.frozen():  # as editors do
            assert model.score(facts) == exact
        assert kgflat.evaluate(model, limit=2)["precision"] == precision
        assert sum(
            torch.tensor([each.score for each in model.predict("e1", "r0", k=40)]).exp()
        ) == pytest.approx(1)
    assert rounded != exact
    assert rounded == pytest.approx(exact, abs=0.1, rel=0.03)
    assert model.score(facts) == exact


@pytest.mark.parametrize("precision", LOWER)
def test_rows_of_any_size_keep_their_accuracy_and_gradients_stay_exact(precision):
    torch.manual_seed(0)
    layer, inputs = matmul.Linear(256, 512), torch.randn(5, 256) * torch.tensor([[0, 1e-3, 1, 1e3, 1]]).T
    exact = inputs @ layer.weight.T
    with matmul.packing(layer, precision):
        torch.testing.assert_close(layer(inputs), exact, rtol=1e-3, atol=1e-2)
        with torch.no_grad():
            errors = (layer(inputs) - exact).norm(dim=1)
    assert (errors <= 0.02 * exact.norm(dim=1)).all()


@pytest.mark.parametrize("precision", LOWER)
def test_commands_take_a_precision(build, tmp_path, capsys, precision):
    build(evidence=False).save(tmp_path)

    def score(*options):
        assert not main(
            ["predict", "--run", str(tmp_path), "--head=e1", "--relation=r0", "--tail=e2", "--json", *options]
        )
        return json.loads(capsys.readouterr().out)["score"]

    assert 0 < abs(score("--precision", precision) - score()) < 0.2


def test_a_precision_that_is_unknown_or_that_the_processor_lacks_is_refused(build, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    model = build()
    for precision, cause in {"fp8": "unknown precision", "bf16": "no bf16", "int8": "VNNI"}.items():
        with pytest.raises(kgflat.KGFlatError, match=cause):
            model.in_precision(precision)


@pytest.mark.parametrize("precision", LOWER)
def test_a_patched_model_refuses_rounding(any_build, precision):
    model = any_build()
    model.change = Patch()
    with model.in_precision(precision), pytest.raises(kgflat.KGFlatError, match="only in fp32"):
        model.predict("e1", "r0")
