"""Ranking metrics against a reference in plain Python."""

import doctest
import json
import math
import statistics
from functools import partial

import pytest
import torch
from torchmetrics import MetricCollection

from kgflat.metrics import HitsAtK, MeanReciprocalRank, functional, ranking, ranking_report, report

# Each metric, with what a single rank earns under it.
CASES = {
    "mrr": (partial(MeanReciprocalRank, None), lambda rank: 1 / rank),
    "mrr to 10": (partial(MeanReciprocalRank, 10), lambda rank: 1 / rank if rank <= 10 else 0.0),
    "hits@1": (partial(HitsAtK, 1), lambda rank: float(rank == 1)),
    "hits@3": (partial(HitsAtK, 3), lambda rank: float(rank <= 3)),
    "hits@10": (partial(HitsAtK, 10), lambda rank: float(rank <= 10)),
}
every_metric = pytest.mark.parametrize(("make_metric", "credit"), CASES.values(), ids=CASES)


def random_integers(low, high, size=200):
    return torch.randint(low, high, (size,), generator=torch.Generator().manual_seed(high))


def reference_mean(credit, ranks):
    return pytest.approx(statistics.fmean(map(credit, ranks.tolist())), abs=1e-12)


def reference_error(credit, ranks):
    return pytest.approx(statistics.stdev(map(credit, ranks.tolist())) / math.sqrt(len(ranks)), abs=1e-9)


@pytest.mark.parametrize("module", [functional, ranking, report])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed


@every_metric
def test_per_batch_accumulated_and_after_reset(make_metric, credit):
    metric, ranks = make_metric(), random_integers(1, 20)
    for batch in ranks.split([1, 7, 64, 128]):
        assert metric(batch).item() == reference_mean(credit, batch)
    metric.update(ranks[:0])
    assert metric.compute().item() == reference_mean(credit, ranks)
    assert metric.standard_error().item() == reference_error(credit, ranks)

    metric.reset()
    metric.update(ranks[:5])
    assert metric.compute().item() == reference_mean(credit, ranks[:5])


@every_metric
def test_by_group(make_metric, credit):
    metric, ranks, groups = make_metric(num_groups=4), random_integers(1, 20), random_integers(0, 3)
    for batch in zip(ranks.split(64), groups.split(64), strict=True):
        metric.update(*batch)
    for group in range(3):
        assert metric.compute()[group].item() == reference_mean(credit, ranks[groups == group])
        assert metric.standard_error()[group].item() == reference_error(credit, ranks[groups == group])
    assert metric.compute()[3].isnan()


@every_metric
def test_states_of_two_processes_add_up(make_metric, credit):
    ranks, other = random_integers(1, 20), make_metric()
    other.update(ranks[30:])
    (other_state,) = other.metric_state.values()
    metric = make_metric(
        dist_sync_fn=lambda state, group: [state, other_state], distributed_available_fn=lambda: True
    )
    metric.update(ranks[:30])
    assert metric.compute().item() == reference_mean(credit, ranks)
    assert metric.standard_error().item() == reference_error(credit, ranks)


def test_a_collection_keeps_apart_metrics_that_agree_on_the_first_batch():
    collection = MetricCollection({name: make_metric() for name, (make_metric, _) in CASES.items()})
    batches = [torch.ones(4, dtype=torch.int64), random_integers(1, 20)]
    for batch in batches:
        collection.update(batch)
    for name, value in collection.compute().items():
        assert value.item() == reference_mean(CASES[name][1], torch.cat(batches))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: HitsAtK(0), "k must be at least 1"),
        (lambda: MeanReciprocalRank(0), "cap must be at least 1"),
        (lambda: HitsAtK(1).update(torch.tensor([0, 1])), "start at 1"),
        (lambda: HitsAtK(1).update(torch.tensor([1.5])), "integers"),
        (lambda: HitsAtK(1).update(torch.tensor([[1]])), "vector"),
        (lambda: HitsAtK(1).update(torch.tensor([1]), torch.tensor([0])), "together"),
        (lambda: HitsAtK(1, num_groups=2).update(torch.tensor([1])), "together"),
        (lambda: HitsAtK(1, num_groups=2).update(torch.tensor([1]), torch.tensor([2])), "from 0 to 1"),
        (lambda: HitsAtK(1, num_groups=2).update(torch.tensor([1]), torch.tensor([0, 1])), "each rank"),
        (lambda: ranking_report(torch.tensor([], dtype=torch.int64), cap=40, sampled=False), "no ranks"),
    ],
)
def test_bad_input_is_refused(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_report_matches_the_reference_overall_and_by_group():
    def expected(ranks):
        credits = {f"hits@{k}": CASES[f"hits@{k}"][1] for k in (1, 3, 10)} | {"mrr": CASES["mrr to 10"][1]}
        return {
            **{name: reference_mean(credit, ranks) for name, credit in credits.items()},
            **{f"{name}_se": reference_error(credit, ranks) for name, credit in credits.items()},
            "mrr_upper_bound": reference_mean(lambda rank: 1 / min(rank, 11), ranks),
            "rank_cap": 10,
            "queries": len(ranks),
        }

    ranks, directions, relations = random_integers(1, 20), random_integers(0, 2), 2 * random_integers(0, 3)
    groups = {"direction": (directions, ["tail", "head"]), "relation": (relations, list("abcdef"))}
    assert ranking_report(ranks, cap=10, sampled=True, groups=groups) == {
        **expected(ranks),
        "by_direction": {"tail": expected(ranks[directions == 0]), "head": expected(ranks[directions == 1])},
        "by_relation": {name: expected(ranks[relations == "abcdef".index(name)]) for name in "ace"},
    }


def test_a_lifted_cap_leaves_no_misses():
    figures = ranking_report(torch.tensor([1, 1000]), cap=None, sampled=False)
    assert figures["mrr"] == figures["mrr_upper_bound"] == pytest.approx(0.5005)
    assert figures["rank_cap"] is None
    assert not any(name.endswith("_se") for name in figures)


def test_hits_past_the_cap_are_left_out():
    figures = ranking_report(torch.tensor([1, 3]), cap=2, sampled=True)
    assert [name for name in figures if name.startswith("hits")] == ["hits@1", "hits@1_se"]


def test_a_single_query_has_no_standard_error_and_is_valid_json():
    figures = ranking_report(torch.tensor([3]), cap=40, sampled=True)
    assert figures["mrr_se"] is None
    assert json.loads(json.dumps(figures, allow_nan=False)) == figures


@pytest.mark.parametrize("rank", [3, 7, 11])
def test_equal_ranks_have_no_spread(rank):
    figures = ranking_report(torch.full((1000,), rank), cap=40, sampled=True)
    assert figures["mrr_se"] == pytest.approx(0, abs=1e-8)
