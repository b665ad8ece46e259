"""Editing metrics against sums worked out on paper."""

import pytest
import torch
from torchmetrics import MetricCollection

from kgflat.metrics import EditedRankChange, RetainedRankChange, RetentionAtK, SuccessAtK

BEFORE = torch.tensor([1, 2, 3, 4, 10, 20])  # sum 40; three in the top 3
AFTER = torch.tensor([1, 1, 4, 3, 5, 11])  # sum 25; three in the top 3, two of them first


@pytest.mark.parametrize("batch_size", [1, 4, 6])
def test_worked_sums_in_any_batches(batch_size):
    metrics = {
        "succ@1": SuccessAtK(1),
        "succ@3": SuccessAtK(3),
        "rk@1": RetentionAtK(1),
        "rk@3": RetentionAtK(3),
    }
    collection = MetricCollection(metrics | {"er": EditedRankChange(), "rk": RetainedRankChange()})
    for batch in zip(BEFORE.split(batch_size), AFTER.split(batch_size), strict=True):
        collection.update(*batch)
    expected = {"succ@1": 2 / 6, "succ@3": 3 / 6, "rk@1": 2 / 1, "rk@3": 3 / 3, "er": 15 / 40, "rk": 15 / 25}
    assert {name: float(value) for name, value in collection.compute().items()} == pytest.approx(expected)


def test_retention_falls_with_each_lost_query_and_needs_one_to_lose():
    assert RetentionAtK(3)(torch.tensor([1, 1, 2, 3]), torch.tensor([1, 9, 3, 3])) == 0.75
    assert RetentionAtK(3)(torch.tensor([9]), torch.tensor([9])).isnan()


@pytest.mark.parametrize("after", [[1], [0, 1], [1.0, 2.0]])
def test_ranks_that_cannot_be_compared_are_refused(after):
    with pytest.raises(ValueError, match="ranks"):
        SuccessAtK(1).update(torch.tensor([1, 2]), torch.tensor(after))
