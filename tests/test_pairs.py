import pytest
import torch

from kgflat import pairs


@pytest.mark.parametrize("count", [0, 7, 5000], ids=["none", "listed", "from tables"])
@pytest.mark.parametrize("gradients", [False, True])
def test_every_way_gives_the_plain_products(monkeypatch, count, gradients):
    monkeypatch.setattr(pairs, "_CPU_CELLS", 1000)  # several tables
    torch.manual_seed(0)
    states, vectors = torch.randn(21, 16), torch.randn(200, 16)
    state, vector, table = torch.randint(21, (count,)), torch.randint(200, (count,)), states @ vectors.T
    with torch.set_grad_enabled(gradients):
        torch.testing.assert_close(pairs.pair_logits(states, vectors, state, vector), table[state, vector])
        normalised = pairs.from_tables(states, vectors, state, vector, normalised=True)
    torch.testing.assert_close(normalised, table.log_softmax(1)[state, vector])


def test_a_gpu_s_way_with_repeated_vectors_equals_a_cpu_s():
    states, vectors = torch.randn(3, 16), torch.randn(9, 16)
    listed = states, vectors, torch.tensor([0, 3, 3, 5]), torch.tensor([8, 0, 0, 4, 2])
    torch.testing.assert_close(pairs._from_copies(*listed), pairs.listed_products(*listed))
