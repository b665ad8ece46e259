"""Drives `kgeditor demo` in headless Chromium."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import quote

import pytest
import torch
from playwright.sync_api import expect
from tiny import save_backbone

import kgeditor
import kgflat
from kgflat.models import Seq2SeqConfig, Seq2SeqPredictor

MARKUP = "<img src=x onerror=alert(1)> **bold** {{7}} ${7} @children $x$"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """An untrained model of `world`, in which Peru's name is markup and two cities share theirs."""
    folder, graph = tmp_path_factory.mktemp("page"), kgflat.load_graph("world")
    renamed = {"Peru": MARKUP, "Surabaya": "Twin", "Bandung": "Twin"}
    names = tuple(renamed.get(name, name) for name in graph.entity_names)
    torch.manual_seed(0)
    config = Seq2SeqConfig(backbone=save_backbone(folder / "backbone"))
    Seq2SeqPredictor.pretrained(replace(graph, name=MARKUP, entity_names=names), config).save(folder / "run")
    return folder / "run"


@contextmanager
def serving(run, *options):
    command = [sys.executable, "-m", "kgeditor", "demo", "--run", run, "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
            server.send_signal(signal.SIGINT)
            assert server.wait(30) == 0
        finally:
            server.kill()


@pytest.fixture(scope="module")
def address(run):
    with serving(run) as address:
        yield address


@pytest.fixture
def visit(browser):
    """Opens tabs, none of which may ask another origin, be refused anything, or raise an error."""
    context, faults = browser.new_context(), []

    def visit(address):
        page = context.new_page()
        page.on("request", lambda sent: sent.url.startswith((address, "data:")) or faults.append(sent.url))
        # This hears of whatever the content security policy had to block, too.
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.goto(address)
        expect(page.locator(".answer")).to_have_count(10)
        return page

    yield visit
    found = list(faults)
    context.close()
    assert found == []


def field(page, label):
    return page.get_by_label(label, exact=True).locator("visible=true")


def ask(page, head, relation):
    """Returns the best answer's row."""
    page.get_by_role("tab", name="Ask").click()
    field(page, "Head").fill(head)
    field(page, "Relation").fill(relation)
    field(page, "Relation").press("Enter")
    expect(page.locator("#answers h2")).to_contain_text(head)
    return page.locator(".answer").first


def fill_edit(page, operation, fields):
    page.get_by_role("tab", name="Edit").click()
    page.get_by_text(operation, exact=True).click()
    for label, value in fields.items():
        field(page, label).fill(value)
    page.keyboard.press("Escape")
    return page.get_by_role("button", name="Store the edit")


def test_ask_edit_ask_again_reload_and_undo(visit, address, run):
    page = visit(address)
    expect(page.locator(".answer[open] .why")).to_contain_text("The model infers this")
    for country in ("Japan", "Indonesia"):  # the same row is open in both
        best = ask(page, country, "capital")
        expect(page.locator(".answer[open] .why")).to_contain_text("The model infers this")
    expect(best).to_contain_text("Jakarta known fact")

    best.get_by_text("Why?").click()
    expect(best).to_contain_text("This is a training fact")
    best.get_by_role("button").click()
    expect(field(page, "Tail")).to_have_value("Jakarta")
    field(page, "With").press_sequentially("twi")
    page.get_by_role("option", name="Twin [Surabaya]").click()
    page.get_by_role("button", name="Store the edit").click()
    expect(page.locator(".before .ranked").first).to_contain_text("Jakarta")
    expect(page.locator(".after .ranked").first).to_contain_text("Twin [Surabaya]")
    expect(page.locator(".nearby")).to_contain_text("24 of 24")
    assert (
        page.locator(".pictures img").evaluate_all("all => Promise.all(all.map(i => i.decode()))")
        == [None] * 2
    )
    assert kgflat.load(run).predict("Indonesia", "capital")[0].entity == "Surabaya"

    expect(ask(page, "Indonesia", "capital")).to_contain_text("Twin [Surabaya] added by an edit")
    page.reload()
    expect(page.locator(".answer")).to_have_count(10)
    expect(ask(page, "Indonesia", "capital")).to_contain_text("Twin [Surabaya] added by an edit")

    page.get_by_role("tab", name="History").click()
    with page.expect_download() as download:
        page.get_by_text("Download the log").click()
    download.value.save_as(log := run.parent / download.value.suggested_filename)
    assert str(kgeditor.read_edits(log)[-1]) == "replace (Indonesia, capital, Jakarta -> Surabaya)"
    page.locator(".entry", has_text="Indonesia").get_by_role("button").click()
    expect(page.get_by_text("Undid edit")).to_be_visible()
    expect(ask(page, "Indonesia", "capital")).to_contain_text("Jakarta known fact")
    assert kgflat.load(run).predict("Indonesia", "capital")[0].entity == "Jakarta"

    page.get_by_text("Hide the answers that are known facts").click()
    expect(page.locator("#answers").get_by_text("known fact")).to_have_count(0)
    page.get_by_text("the head", exact=True).locator("visible=true").click()
    field(page, "Tail").fill("Jakrta")
    field(page, "Tail").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("did you mean 'Jakarta'")


def test_two_tabs_edit_at_once_and_markup_stays_text(visit, address, run):
    one, other = visit(address), visit(address)
    expect(one.locator("h1")).to_have_text(MARKUP)
    field(one, "Head").fill("<img")
    expect(one.get_by_role("option")).to_contain_text(MARKUP)
    fact = {"Head": "Japan", "Relation": "neighbour", "Tail": MARKUP, "Note (optional)": MARKUP}
    buttons = [
        fill_edit(one, "Add a fact", fact),
        fill_edit(other, "Add an entity", {"Name": f"New {MARKUP}"}),
    ]
    for button in buttons:
        button.click()
    for page in (one, other):
        expect(page.locator("#edited .done")).to_contain_text(MARKUP)
    assert sorted(record["op"] for record in kgflat.load(run).revision.log[-2:]) == ["add", "add_entity"]

    expect(ask(other, "Japan", "neighbour").locator(".name")).to_have_text(MARKUP)
    other.set_viewport_size({"width": 360, "height": 700})
    for tab in ("Edit", "Ask", "History"):
        other.get_by_role("tab", name=tab).click()
        other.wait_for_function("document.documentElement.scrollWidth <= innerWidth")
    expect(other.locator(".entry", has_text=MARKUP)).to_have_count(2)
    assert one.locator("img[src=x]").count() == other.locator("img[src=x]").count() == 0


def test_the_server_refuses_other_origins_and_serves_no_file(browser, address, run):
    request = browser.new_context().request
    assert request.get(address + "config").status == 200
    assert request.get(address + "config", headers={"Host": "other.example"}).status == 403
    joining = request.post(
        address + "gradio_api/run/predict", data={}, headers={"Origin": "http://other.example"}
    )
    assert joining.status == 403
    for route in ("gradio_api/file=", "static/", "assets/"):
        assert request.get(address + route + quote(str(run / "config.yaml"), safe="")).status == 404


def test_a_read_only_page_shows_edits_and_offers_none(visit, run):
    with serving(run, "--read-only") as address:
        page = visit(address)
        expect(page.get_by_role("tab")).to_have_text(["Ask", "History"])
        kgeditor.Editor.open(run).add_entity("Atlantis")
        page.get_by_role("tab", name="History").click()
        expect(page.locator(".entry").first).to_contain_text("Atlantis")
        expect(page.get_by_role("button", name="Undo")).to_have_count(0)
        page.close()


def test_selecting_the_tab_with_no_entity_keeps_the_answers(visit, address):
    """Gradio does that as the page loads, and its reply may come after the first example's."""
    page = visit(address)
    field(page, "Head").fill("")
    page.get_by_role("tab", name="History").click()
    with page.expect_response(lambda reply: '"value":"Ask"' in (reply.request.post_data or "")):
        page.get_by_role("tab", name="Ask").click()
    page.wait_for_timeout(500)
    assert page.locator(".answer").count() == 10
