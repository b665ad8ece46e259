"""Sorting and comparing rows by packed keys, against Python's own tuples."""

import tracemalloc

import numpy as np
import pytest

from kgflat.graph.queries import AnswerIndex, Examples, among, distinct, firsts


@pytest.mark.parametrize("values", [[0, 1, 2], [-5, 0, 10**6], [-(2**63), 7, 2**63 - 1]])
@pytest.mark.parametrize("count", [0, 1, 200])
def test_rows_sort_and_match_as_tuples_do(values, count):
    rows, others = np.random.default_rng(0).choice(values, (2, count, 4))
    listed = rows.tolist()
    assert distinct(rows).tolist() == sorted(map(list, set(map(tuple, listed))))
    assert firsts(rows).tolist() == [listed.index(row) == index for index, row in enumerate(listed)]
    assert among(rows, others).tolist() == [row in others.tolist() for row in listed]
    assert not among(rows, others[:0]).any()
    grouped = Examples.group(rows, max_answers=2)
    assert grouped.source_rows.tolist() == sorted(range(count), key=lambda index: listed[index][:3])
    assert (
        np.column_stack([grouped.queries[grouped.owners], grouped.answers]) == rows[grouped.source_rows]
    ).all()


def test_counting_a_hubs_answers_does_not_list_them():
    index = AnswerIndex(np.array([(0, 0, tail, 0) for tail in range(1, 10_001)]), 10_001)
    tracemalloc.start()
    counts = index.counts(np.array([(0, 0, 0)] * 200 + [(1, 1, 0), (1, 0, 0)]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert counts.tolist() == [10_000] * 200 + [1, 0]
    assert peak < 10**6
