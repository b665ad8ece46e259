"""Sorting and comparing rows by packed keys, against Python's own tuples."""

import numpy as np
import pytest

from kgflat.graph.queries import Examples, among, distinct, firsts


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
