import pytest
import torch

from kgflat import matmul
from kgflat.models.patch import Patch


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
def test_onednn_gives_the_usual_product_and_gradients(monkeypatch):
    monkeypatch.setattr(matmul, "_onednn_is_faster", lambda: True)
    torch.manual_seed(0)
    inputs, weight = torch.randn(300, 256, requires_grad=True), torch.randn(512, 256, requires_grad=True)
    ours, usual = matmul.linear(inputs, weight), inputs @ weight.T
    assert "OneDNN" in ours.grad_fn.next_functions[0][0].name()
    results = [(y, *torch.autograd.grad(y.sin().sum(), (inputs, weight))) for y in (ours, usual)]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-2)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
def test_a_packed_layer_gives_the_same_product_and_yields_to_a_patch(monkeypatch):
    monkeypatch.setattr(matmul, "_onednn_is_faster", lambda: True)
    torch.manual_seed(0)
    layer, inputs, other = matmul.Linear(256, 512), torch.randn(5, 256), torch.randn(512, 256)
    with torch.no_grad(), matmul.packing(layer):
        torch.testing.assert_close(layer(inputs), inputs @ layer.weight.T, rtol=1e-3, atol=1e-3)
        with Patch({"weight": other}).on(layer):
            torch.testing.assert_close(layer(inputs), inputs @ other.T, rtol=1e-3, atol=1e-3)
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(layer(inputs.requires_grad_()).sum(), inputs)
        torch.testing.assert_close(gradient, layer.weight.sum(0).expand(5, -1), rtol=1e-3, atol=1e-3)
    layer.weight.data.zero_()
    assert not layer(inputs).any()
