"""The cache of prepared arrays never changes a result."""

import os

import numpy as np
import pytest

from kgflat import cache


@pytest.fixture
def fetch(monkeypatch, tmp_path):
    """Returns whether the arrays had to be prepared."""
    monkeypatch.setenv("KGFLAT_CACHE", str(tmp_path))

    def fetch(*sources):
        calls = []
        arrays = cache.cached(sources, lambda: calls.append(1) or {"numbers": np.arange(1000)})
        assert {name: array.tolist() for name, array in arrays.items()} == {"numbers": list(range(1000))}
        return bool(calls)

    return fetch


def test_only_the_same_sources_find_an_entry(fetch):
    assert [fetch(b"a", b"b"), fetch(b"a", b"b"), fetch(b"ab"), fetch(b"a", b"c")] == [1, 0, 1, 1]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-9],
        lambda content: content[:-9] + b"\xff" + content[-8:],
        lambda content: content.replace(b"numbers", b"numberz"),
        lambda content: content.replace(b"checksum", b"checksun"),
    ],
)
def test_a_damaged_entry_is_prepared_again(fetch, tmp_path, damage):
    fetch(b"a")
    (entry,) = (tmp_path / "prepared").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [fetch(b"a"), fetch(b"a")] == [True, False]


def test_a_cache_that_cannot_be_written_only_costs_time(fetch, tmp_path):
    (tmp_path / "prepared").write_text("in the way")
    assert [fetch(b"a"), fetch(b"a")] == [True, True]


def test_the_entries_used_longest_ago_make_room(fetch, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 20_000)
    fetch(b"a")
    fetch(b"b")
    for entry in (tmp_path / "prepared").iterdir():
        os.utime(entry, (0, 0))
    assert [fetch(b"a"), fetch(b"c"), fetch(b"a"), fetch(b"b")] == [False, True, False, True]


def test_making_room_spares_the_users_own_files(fetch, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 0)
    fetch(b"a")
    own = tmp_path / "prepared" / "model.safetensors"
    own.write_text("weights")
    (tmp_path / "prepared" / f"{'a' * 64}.123.safetensors").write_text("left by a killed process")
    fetch(b"b")
    assert own.exists()
    assert len(list(own.parent.iterdir())) == 2


def test_another_release_prepares_afresh(fetch, monkeypatch):
    fetch(b"a")
    monkeypatch.setattr(cache, "version", lambda _: "99.0")
    assert fetch(b"a")
