"""The page without Gradio or a browser, which `acceptance/test_page.py` adds."""

import html
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient
from tiny import random_graph

import kgeditor
import kgflat
from kgeditor.cli import main
from kgeditor.demo.actions import Actions
from kgeditor.demo.guard import Guard
from kgeditor.demo.names import Names
from kgeditor.demo.session import Session
from kgflat.models import TripleConfig, TriplePredictor

NAMES = ("Paris", "Paris", "e0", "São Paulo", "South Korea", "two\nlines", "Paris [e1]", "Parish", "東京")


def named_graph(**settings):
    graph = random_graph(**settings)
    return replace(graph, entity_names=NAMES + graph.entity_names[len(NAMES) :])


def text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


@pytest.fixture
def run(build, tmp_path):
    build(named_graph(temporal=True)).save(tmp_path / "run")
    return tmp_path / "run"


def test_completion_finds_any_word_in_any_case_and_every_label_leads_back():
    graph = named_graph()
    names = Names(graph, "entity")

    def complete(typed):
        return [each.id for each in names.complete(typed, 10)]

    assert sorted(complete("PARIS")[:2]) == ["e0", "e1"]
    assert sorted(complete("PARIS")[2:]) == ["e6", "e7"]
    assert [complete(typed) for typed in ("sao p", "kor", "東", "zebra", "\0\t1")] == [
        ["e3"],
        ["e4"],
        ["e8"],
        [],
        [],
    ]
    assert len(complete("")) == 10
    labels = [names[entity].label for entity in graph.entities]
    assert labels[:4] == ["Paris [e0]", "Paris [e1]", "e0 [e2]", "São Paulo"]
    assert [names.id_of(label) for label in labels] == list(graph.entities)


def test_completion_offers_the_busiest_of_many_matches():
    graph = random_graph(entities=3000)
    graph = replace(graph, entity_names=tuple(f"town {index}" for index in range(3000)))
    graph = replace(graph, train=[*graph.train, *((2718, 0, tail, 0) for tail in range(50))])
    assert Names(graph, "entity").complete("tow", 1)[0].id == "e2718"


def test_tabs_and_other_processes_that_edit_at_once_lose_nothing(run):
    session = Session(run)
    other, reader = kgeditor.Editor.open(run, progress=False), Session(run, read_only=True)
    facts = [
        dict(zip(("head", "relation", "tail", "time"), fact, strict=True))
        for fact in session.model.graph.facts("test")[:3]
    ]
    with ThreadPoolExecutor(3) as pool:
        made = [pool.submit(session.edit, "add", **fact) for fact in facts[:2]]
        made.append(pool.submit(other.add, **facts[2]))
    assert not any(each.exception() for each in made)
    assert sorted(record["id"] for record in kgflat.load(run).revision.log) == [1, 2, 3]
    assert session.log() == reader.log() == kgflat.load(run).revision.log

    other.add_entity("Paris", "a third", entity="texas")
    tail = facts[2].pop("tail")
    assert reader.ask(**facts[2]).added == [tail]
    assert "Paris [texas]" in [each.label for each in reader.names["entity"].complete("par", 10)]
    other.undo(4)
    reader.log()
    assert "texas" not in [each.id for each in reader.names["entity"].complete("par", 10)]


def test_a_read_only_page_writes_nothing(run):
    kgeditor.Editor.open(run, progress=False).add_entity("Atlantis")
    (run / ".lock").unlink(missing_ok=True)
    files = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    actions = Actions(Session(run, read_only=True))
    assert "read-only" in actions.undo(1)
    assert "read-only" in actions.edit({"op": "add_entity", "name": "Mu"})
    assert "Atlantis" in actions.history()
    assert "<button" not in actions.history() + actions.ask("tail", "e1", "r0", "1998")
    assert {path: path.stat().st_mtime_ns for path in run.rglob("*")} == files


def test_each_operation_and_mistake_is_shown(run):
    actions = Actions(Session(run))
    fact = {"head": "São Paulo", "relation": "r0", "tail": "東京", "time": "1998"}
    assert "Stored as edit 1. Added São Paulo" in text(actions.edit(fact | {"op": "add"}))
    assert "1 東京 added by an edit" in text(actions.ask("tail", "são paulo", "r0", "1998"))
    shown = actions.edit(fact | {"op": "replace", "direction": "head", "new": "Paris [e1]", "note": "moved"})
    assert "24 of 24 nearby" in text(shown)
    assert "removed by an edit São Paulo" in text(actions.ask("head", "東京", "r0", "1998"))
    for search, count in {"": 2, "paris": 1, "MOVED 2": 1, "zebra": 0}.items():
        assert actions.history(search).count('class="entry"') == count
    assert "Undid edit 1" in actions.undo(1)
    assert actions.example_edit().keys() == {*fact, "direction", "new"}
    mistakes = {
        "undone already": actions.undo(1),
        "The head is missing": actions.ask("tail", " ", "r0", "1998"),
        "did you mean 'South Korea'": actions.ask("tail", "Sout Korea", "r0", "1998"),
        "ambiguous": actions.ask("tail", "Paris", "r0", "1998"),
        "give a time": actions.ask("tail", "e1", "r0", ""),
        "longer than 10,000": actions.ask("tail", "x" * 10_001, "r0", "1998"),
        "the name is missing": actions.edit({"op": "add_entity"}),
    }
    for message, page in mistakes.items():
        assert 'role="alert"' in page
        assert message in text(page)


def test_the_page_says_when_a_search_was_not_exact(run):
    actions = Actions(session := Session(run))
    assert "not exact" not in actions.ask("tail", "e1", "r0", "1998")
    session.model.search = kgflat.Search("beam")
    assert "not exact" in actions.ask("tail", "e1", "r0", "1998")


def test_a_triple_model_is_served_without_editing(encoder, tmp_path):
    TriplePredictor.pretrained(named_graph(), TripleConfig(encoder)).save(tmp_path)
    actions = Actions(session := Session(tmp_path))
    assert not session.can_edit
    assert actions.ask("tail", "e1", "r0", "").count('class="answer"') == 10


def guarded(password=None, loopback=True):
    return TestClient(Guard(PlainTextResponse("page"), password, loopback), "http://localhost:7860")


@pytest.mark.parametrize(
    ("method", "path", "headers", "status"),
    [
        ("GET", "/", {"host": "[::1]:9000"}, 200),
        ("GET", "/", {"sec-fetch-site": "cross-site"}, 200),
        ("POST", "/gradio_api/run/predict", {"origin": "http://localhost:7860"}, 200),
        ("POST", "/gradio_api/run/predict", {"origin": "http://localhost:7861"}, 403),
        ("POST", "/gradio_api/run/predict", {"origin": "null"}, 403),
        ("POST", "/gradio_api/run/predict", {"content-length": "2000000"}, 413),
        ("GET", "/edits.jsonl", {"sec-fetch-site": "same-site"}, 403),
        ("GET", "/", {"host": "localhost.example:7860"}, 403),
        ("GET", "/gradio_api/file=notes.txt", {}, 404),
        ("GET", "/static/%2e%2e/notes.txt", {}, 404),
        ("POST", "/gradio_api/upload", {}, 404),
    ],
)
def test_only_the_page_itself_gets_through(method, path, headers, status):
    response = guarded().request(method, path, headers=headers)
    assert response.status_code == status
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]


def test_a_password_covers_every_route():
    client = guarded("sésame: open", loopback=False)
    for path in ("/", "/complete", "/edits.jsonl"):
        assert client.get(path).status_code == client.get(path, auth=("me", "wrong")).status_code == 401
        assert client.get(path, headers={"authorization": "Basic ?a"}).status_code == 401
        assert client.get(path, auth=("me", "sésame: open"), headers={"host": "lab.example"}).text == "page"


def test_the_command_refuses_in_one_line(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("KGEDITOR_PASSWORD", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {
            "KGEDITOR_PASSWORD": ["--host", "0.0.0.0"],
            "already in use": ["--port", str(taken.getsockname()[1])],
            "between 0 and 65535": ["--port", "70000"],
            "is not a run": ["--port", "0"],
        }
        for message, options in cases.items():
            assert main(["demo", "--run", str(tmp_path), *options]) == 2
            (line,) = capsys.readouterr().err.splitlines()
            assert message in line
