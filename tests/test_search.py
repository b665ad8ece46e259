"""Every search against brute force, and beams against `generate`."""

import numpy as np
import pytest
import torch
from oracles import PAPER, all_scores, code_of, encoder_input, some_queries
from tiny import random_graph
from transformers import T5ForConditionalGeneration

from kgflat.graph.queries import Examples
from kgflat.search import TIE, Nodes, Search, Trie, beam_top_k, exact_ranks, exact_top_k


def random_codes(random, count):
    """Prefix-free, since each ends in the only 0. Some tokens lie in the range of Unicode's surrogates."""
    alphabet = [1, 2, 3, 0xD800, 250_000]
    bodies = {tuple(random.choice(alphabet, random.integers(1, 7)).tolist()) for _ in range(count)}
    return [[7, *body, 0] for body in sorted(bodies, key=hash)]


class TableStep:
    """A step function with a random logit for every query and node, and no backbone."""

    end_token = 0

    def __init__(self, seed, queries=6, spread=2.0, conserves_mass=True):
        random = np.random.default_rng(seed)
        self.trie = trie = Trie.of(random_codes(random, random.integers(1, 300)), cut=seed % 2)
        self.conserves_mass, self.opened = conserves_mass, 0
        logits = torch.tensor(spread * random.normal(size=(queries, len(trie)))).float()
        self.totals = torch.zeros_like(logits)
        for node in range(len(trie)):
            below = slice(*trie.child_offsets[node : node + 2])
            lost = 0.0 if conserves_mass else random.random()
            self.totals[:, below] = self.totals[:, node, None] + logits[:, below].log_softmax(1) - lost
        self.scores = self.totals[:, trie.paths.amax(1)]

    def _nodes(self, query, node):
        return Nodes(query, node, self.trie.token[node], self.totals[query, node], node, node)

    def roots(self):
        query = torch.arange(len(self.totals))
        return self._nodes(query, torch.zeros_like(query))

    def expand(self, opened):
        nodes = opened.nodes
        counts = nodes.query.bincount()
        assert (opened.queries, opened.widest) == (counts.count_nonzero(), counts.max())
        assert nodes.query.diff().ge(0).all()
        self.opened += len(nodes.node)
        parent, child = self.trie.branches(nodes.node, opened.children)
        return self._nodes(nodes.query[parent], child), parent


def brute_ranks(scores, rivals, query, answers, cap):
    ahead = (scores[query] >= scores[query, answers, None] - TIE) & rivals[query]
    ahead[range(len(query)), answers] = False
    return (1 + ahead.sum(1)).clamp_max(10**9 if cap is None else cap + 1)


def random_mask(seed, shape, share):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)) < share


@pytest.mark.parametrize("seed", range(8))
def test_trie_holds_the_codes_and_cuts_only_forced_tokens(seed):
    codes = random_codes(np.random.default_rng(seed), 1 + 10 * seed)
    whole = Trie.from_bytes(Trie.of(codes).codes.tobytes())
    assert [code_of(whole, entity) for entity in range(len(codes))] == codes
    for node in range(len(whole)):
        below = whole.order[whole.start[node] :][: whole.size[node]]
        assert sorted(below.tolist()) == (whole.paths == node).any(1).nonzero()[:, 0].tolist()

    def forks(code, depth):
        return len({other[depth] for other in codes if other[:depth] == code[:depth]}) > 1

    expected = [
        [token for depth, token in enumerate(code) if not depth or forks(code, depth)] for code in codes
    ]
    cut = Trie.of(codes, cut=True)
    assert [code_of(cut, entity) for entity in range(len(codes))] == expected


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("spread", [0.0, 0.3, 3.0], ids=["tied", "flat", "peaked"])
def test_exact_search_equals_brute_force(seed, spread):
    step = TableStep(seed, spread=spread, conserves_mass=seed % 3 > 0)
    mask = random_mask(seed, step.scores.shape, [1.0, 0.9, 0.5, 0.02][seed % 4])
    for k in (1, 7, min(500, mask.shape[1])):
        entities, scores, cut_short = exact_top_k(step, mask, k)
        assert not cut_short.any()
        expected = step.scores.masked_fill(~mask, -torch.inf).sort(descending=True).values[:, :k]
        assert torch.equal(scores[:, : expected.shape[1]], expected)
        assert torch.equal(step.scores.gather(1, entities.clamp_min(0))[entities >= 0], scores[entities >= 0])
        assert all(len(set(row[row >= 0].tolist())) == (row >= 0).sum() for row in entities)
    query = torch.arange(6).repeat_interleave(3)
    answers = torch.tensor(np.random.default_rng(seed).integers(mask.shape[1], size=18))
    answers[::3] = step.scores.argmax(1)
    for cap in (1, 5, 40, None):
        expected = brute_ranks(step.scores, mask, query, answers, cap)
        ranks, cut_short = exact_ranks(step, mask, query, answers, cap)
        assert torch.equal(ranks, expected)
        assert not cut_short.any()


@pytest.mark.parametrize("budget", [1, 5, 20])
def test_a_node_budget_bounds_the_work_and_marks_every_result_that_it_changes(budget):
    marks = []
    for seed in range(8):
        step = TableStep(seed, spread=[0.3, 3.0][seed // 4], conserves_mass=seed % 3 > 0)
        mask, height = random_mask(seed, step.scores.shape, 0.8), step.trie.paths.shape[1]
        entities, scores, cut_short = exact_top_k(step, mask, 4, budget)
        assert step.opened <= 6 * (budget + 4 * height)
        expected = step.scores.masked_fill(~mask, -torch.inf).topk(4).values
        assert torch.equal(scores[~cut_short], expected[~cut_short])
        assert torch.equal(step.scores.gather(1, entities), scores)
        assert mask.gather(1, entities).all()
        marks.append(cut_short)

        query, answers = torch.arange(6), step.scores.topk(3).indices[:, -1]
        for cap in (5, None):
            step.opened, expected = 0, brute_ranks(step.scores, mask, query, answers, cap)
            ranks, cut_short = exact_ranks(step, mask, query, answers, cap, budget)
            assert step.opened <= 6 * (budget + height)
            assert torch.equal(ranks[~cut_short], expected[~cut_short])
            assert (ranks >= expected).all()
            marks.append(cut_short)
    assert 0 < torch.cat(marks).float().mean() < 1


def test_only_large_graphs_have_a_node_budget_by_default():
    assert [Search().budget(70_000, results) for results in (40, None)] == [None, None]
    assert [Search().budget(100_000, results) for results in (40, None, 1000)] == [4000, 4000, 10_000]
    assert Search(node_budget=7).budget(40, 1000) == 7


def test_exact_search_leaves_most_nodes_closed():
    step = TableStep(seed=0, spread=3.0)
    exact_top_k(step, torch.ones_like(step.scores, dtype=torch.bool), 3)
    assert step.opened < 0.15 * 6 * (len(step.trie) - len(step.trie.order))


def test_samples_follow_the_distribution():
    step = TableStep(seed=0, queries=1)
    step.totals = step.totals.expand(3000, -1)
    allowed = torch.ones(3000, len(step.trie.order), dtype=torch.bool)
    entities, _ = beam_top_k(step, allowed, 1, Search("sample", beams=1))
    shares = entities[:, 0].bincount(minlength=allowed.shape[1]) / 3000
    assert step.scores.exp().max() > 0.1
    torch.testing.assert_close(shares, step.scores[0].exp(), atol=0.03, rtol=0)


@pytest.mark.parametrize("settings", [{}, {"evidence": False}, PAPER], ids=["evidence", "trie", "paper"])
@pytest.mark.parametrize("search", [Search(), Search("beam", beams=60)], ids=["exact", "wide beam"])
def test_a_predictor_searches_the_distribution_that_it_scores(build, settings, search):
    predictor = build(search=search, **settings)
    queries = np.unique(some_queries(predictor.graph, 10, "train"), axis=0)
    scores, mask = all_scores(predictor, queries), random_mask(0, (10, 40), 0.8)
    examples = Examples.group(np.array([(*query, answer) for query in queries for answer in range(0, 40, 3)]))
    query, answers = torch.tensor(examples.owners), torch.tensor(examples.answers)
    with torch.no_grad():
        entities, found = predictor.top_k(queries, mask, 8)
        torch.testing.assert_close(found, scores.masked_fill(~mask, -torch.inf).topk(8).values)
        torch.testing.assert_close(found, scores.gather(1, entities))
        assert torch.equal(predictor.ranks(examples, mask, 12), brute_ranks(scores, mask, query, answers, 12))
        for row in range(10):
            alone, _ = predictor.top_k(queries[row : row + 1], mask[row : row + 1], 3)
            assert torch.equal(alone[0], entities[row, :3])


def generated(t5, predictor, query, beams, length_penalty, allowed=None):
    """The entities that `generate` finds, best first, kept to the codes of `allowed` if that is given."""
    codes = [code_of(predictor.trie, entity) for entity in range(len(predictor.graph.entities))]
    end = predictor.tokenizer.end_of_answer

    def next_tokens(_, written):
        prefix = written[1:].tolist()
        fitting = [
            code for entity, code in enumerate(codes) if allowed[entity] and code[: len(prefix)] == prefix
        ]
        return [code[len(prefix)] for code in fitting if len(code) > len(prefix)] or [0]

    output = t5.generate(
        inputs_embeds=encoder_input(predictor, query),
        num_beams=beams,
        num_return_sequences=beams,
        length_penalty=length_penalty,
        early_stopping="never",
        max_new_tokens=max(map(len, codes)),
        eos_token_id=end,
        prefix_allowed_tokens_fn=None if allowed is None else next_tokens,
        return_dict_in_generate=True,
        output_scores=True,
    )
    rows = [row[1:].tolist() for row in output.sequences[output.sequences_scores > -1e5]]
    written = [row[: row.index(end) + 1] for row in rows if end in row]
    return [codes.index(code) for code in written if code in codes]


@pytest.mark.parametrize("length_penalty", [0.0, 1.0])
@pytest.mark.parametrize("beams", [3, 8])
def test_beams_find_what_generate_finds(build, backbone, length_penalty, beams):
    predictor = build(**PAPER, search=Search("beam", beams, length_penalty))
    t5 = T5ForConditionalGeneration.from_pretrained(backbone).eval()
    queries, allowed = some_queries(predictor.graph, 4), random_mask(1, (4, 40), 0.8)
    with torch.no_grad():
        entities, _ = predictor.top_k(queries, allowed, beams)
    for query, found, mask in zip(queries, entities.tolist(), allowed, strict=True):
        assert found == generated(t5, predictor, query, beams, length_penalty, mask)


def test_unconstrained_search_finds_only_what_the_model_can_spell(build, backbone):
    graph = random_graph(entities=6, facts=40, held_out=4)
    predictor = build(
        graph, **PAPER, target_description_tokens=0, search=Search("beam", 4, constrained=False)
    )
    queries, allowed = some_queries(graph, 1), torch.ones(1, 6, dtype=torch.bool)
    with torch.no_grad():
        assert predictor.top_k(queries, allowed, 4)[0].max() == -1

    taught = Examples.group(np.array([(*queries[0], 2), (*queries[0], 4), (*queries[0], 4)]))
    optimizer = torch.optim.Adam(predictor.parameters(), 0.03)
    for _ in range(80):
        optimizer.zero_grad()
        (-predictor.log_probs(taught).mean()).backward()
        optimizer.step()
    for method in ("beam", "sample"):
        predictor.search = Search(method, 16, constrained=False)
        with torch.no_grad():
            entities, scores = predictor.top_k(queries, allowed, 2)
        assert entities.tolist() == [[4, 2]]
        torch.testing.assert_close(scores, all_scores(predictor, queries)[:, [4, 2]], atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(6))
def test_an_extended_trie_equals_one_built_with_the_further_codes(seed):
    codes = random_codes(np.random.default_rng(seed), 1 + 10 * seed) if seed else [[3], [4]]
    trie, before = Trie.of(codes), dict(Trie.of(codes).named_buffers())
    extended = trie.extended(torch.tensor([300_000, 300_001]))
    expected = Trie.of([*codes, [300_000], [300_001]])
    torch.testing.assert_close(dict(extended.named_buffers()), dict(expected.named_buffers()))
    torch.testing.assert_close(dict(trie.named_buffers()), before)
