import pytest
import torch

from kgflat import matmul


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
def test_onednn_gives_the_usual_product_and_gradients(monkeypatch):
    monkeypatch.setattr(matmul, "_onednn_is_faster", lambda: True)
    torch.manual_seed(0)
    inputs, weight = torch.randn(300, 256, requires_grad=True), torch.randn(512, 256, requires_grad=True)
    ours, usual = matmul.linear(inputs, weight), inputs @ weight.T
    assert "OneDNN" in ours.grad_fn.next_functions[0][0].name()
    results = [(y, *torch.autograd.grad(y.sin().sum(), (inputs, weight))) for y in (ours, usual)]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-2)
