"""A search waits for the device once between rounds, and never within one."""

import numpy as np
import pytest
import torch
from oracles import PAPER, some_queries
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import kgeditor
import kgflat
from kgflat.graph.queries import Examples
from kgflat.models.extra_ffn import ExtraFFN
from kgflat.models.patch import Patch
from kgflat.models.seq2seq import searching
from kgflat.search import Search
from kgflat.search.pool import Pool

aten = torch.ops.aten


class Operators(TorchDispatchMode):
    """Notes those whose result or shape the host would have to wait for on a GPU."""

    def __init__(self, events):
        super().__init__()
        self.events = events

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags)
        if operator.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        if waits and (kwargs or {}).get("output_size") is None:
            self.events.append(str(operator))
        return operator(*args, **kwargs or {})


class Copies(TorchFunctionMode):
    def __init__(self, events):
        super().__init__()
        self.events = events

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.cpu, torch.Tensor.tolist, torch.tensor, torch.as_tensor):
            self.events.append(function.__name__)
        return function(*args, **kwargs or {})


def waits_by_round(work, monkeypatch):
    """For each round that another follows in the same loop: the waits from its start to the next one's."""
    events, rounds, usual = [], [], Pool.opened

    def opened(pool, *args, **kwargs):
        if rounds and rounds[-1][0] is pool:
            rounds[-1][1] = list(events)
        events.clear()
        rounds.append([following := usual(pool, *args, **kwargs), None])
        return following

    monkeypatch.setattr(Pool, "opened", opened)
    with torch.no_grad(), Operators(events), Copies(events):
        work()
    return [waits for _, waits in rounds if waits is not None]


def away_from_the_default_device(function):
    """As on a GPU, a tensor that is made without a device then cannot meet the model's."""

    def moved(*args):
        with torch.device("meta"):
            return function(*args)

    return moved


def with_slots(model):
    kgeditor.Editor(model).apply([kgeditor.Edit("add", f"e{head}", "r0", "e5") for head in range(40)])


def with_ffn(model):
    width = model.backbone.width
    model.change = ExtraFFN(torch.randn(4, width), torch.zeros(4), torch.randn(4, width))


def with_patch(model):
    name = "decoder.1.layer.2.DenseReluDense.wo.weight"
    model.change = Patch({name: 2 * model.backbone.get_parameter(name).detach()})


@pytest.mark.parametrize(
    ("settings", "edit"),
    [
        ({}, None),
        ({}, with_slots),
        ({}, with_ffn),
        ({}, with_patch),
        ({"search": Search(node_budget=3)}, None),
        (PAPER, None),
        (PAPER | {"search": Search("beam", 5)}, None),
        (PAPER | {"search": Search("sample", 5)}, None),
    ],
)
def test_each_round_reads_from_the_device_once(build, monkeypatch, settings, edit):
    model = build(**settings)
    if edit:
        edit(model)
    for search in ("exact_top_k", "exact_ranks", "beam_top_k", "beam_ranks"):
        monkeypatch.setattr(searching, search, away_from_the_default_device(getattr(searching, search)))
    queries, allowed = np.array([(head, 0, 0) for head in range(4)]), torch.ones(4, 40, dtype=torch.bool)
    examples = Examples.singly(np.column_stack([queries, range(4)]))
    rounds = waits_by_round(
        lambda: (model.top_k(queries, allowed, 5), model.ranks(examples, allowed, 5)), monkeypatch
    )
    assert len(rounds) >= 4
    assert rounds == [["cpu"]] * len(rounds)


@pytest.mark.parametrize("edited", [False, True])
def test_evidence_alone_gives_without_a_search_what_the_search_gives(build, monkeypatch, edited):
    model = build()
    model.trust.zero_()
    queries = np.concatenate([some_queries(model.graph, 12, "train"), [(1, 0, 0)]])
    if edited:
        editor = kgeditor.Editor(model)
        editor.add("e1", "r0", "e2")
        editor.add_entity("purple fox")
        editor.add("e1", "r0", "purple fox")
        for entity, directed, _ in queries[:12:3].tolist():
            asked = [model.graph.entities[entity], model.graph.relations[directed // 2], None]
            asked = asked[::-1] if directed % 2 else asked
            for best in model.predict(*asked, k=2):
                editor.remove(*(best.entity if part is None else part for part in asked))
    entities = len(model.graph.entities)
    mask = torch.rand(len(queries), entities, generator=torch.Generator().manual_seed(0)) < 0.8
    examples = Examples.group(np.array([(*query, answer) for query in queries for answer in range(entities)]))
    assert not model.needs_search

    def answers():
        with torch.no_grad():
            return *model.top_k(queries, mask, 50), model.ranks(examples, mask[: len(examples.queries)], 20)

    at_once = answers()
    monkeypatch.setattr(type(model), "needs_search", True)
    torch.testing.assert_close(at_once, answers())


def test_a_query_that_outgrows_its_share_of_the_cache_is_still_answered_exactly(build, monkeypatch):
    model = build()
    queries, allowed = some_queries(model.graph, 6), torch.ones(6, 40, dtype=torch.bool)
    examples = Examples.group(np.array([(*query, answer) for query in queries for answer in (3, 17)]))

    def answers():
        with torch.no_grad():
            return *model.budgeted_top_k(queries, allowed, 10), *model.budgeted_ranks(examples, allowed, None)

    roomy, sizes, usual = answers(), [], model.scorer
    monkeypatch.setattr(searching, "_cached_nodes", lambda _: 12)
    monkeypatch.setattr(
        model, "scorer", lambda asked, **more: sizes.append(len(asked)) or usual(asked, **more)
    )
    torch.testing.assert_close(answers(), roomy)
    assert set(sizes) == {6, 1}


def test_search_is_exact_for_an_edited_query_whose_only_new_answer_was_added(build):
    names = [f"n{index}" for index in range(6)]
    model = build(kgflat.load_graph([(head, "r", tail) for head in names[:2] for tail in names]))
    editor = kgeditor.Editor(model)
    editor.add_entity("purple fox")
    editor.add("n0", "r", "n3")
    found = model.predict("n0", "r", k=7)
    scores = model.score([("n0", "r", each.entity) for each in found])
    assert [each.score for each in found] == pytest.approx(scores, abs=1e-4)
    assert scores == pytest.approx(sorted(scores, reverse=True), abs=1e-4)
