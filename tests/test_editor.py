"""Edits that accumulate: what each operation means, and its edges."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny import random_graph

import kgeditor
import kgflat
from kgeditor import EditFailedError, Editor
from kgeditor.slots import key_space, values
from kgflat import KGFlatError, Search
from kgflat.models.keys import Features
from kgflat.text import Wording


def everything(model, trained_only=True):
    """Every score of every tail, through the public interface."""
    graph = model.trained_graph if trained_only else model.graph
    time = graph.facts("train")[0][3:]
    facts = [(h, r, t, *time) for h in graph.entities[:12] for r in graph.relations for t in graph.entities]
    return model.score(facts)


def order(model, *query, **options):
    return [answer.entity for answer in model.predict(*query, k=100, **options)]


def absent_fact(model):
    head, relation, _ = model.graph.facts("train")[0]
    return head, relation, order(model, head, relation, include_known=False)[-1]


@pytest.fixture
def editor(build):
    return Editor(build(), progress=False)


def test_each_operation_holds_in_both_directions(any_model):
    model, editor = any_model, Editor(any_model, progress=False)
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    head, relation, old, *time = model.graph.facts("train")[0]
    at = {"time": time[0] if time else None}
    before = model.predict(head, relation, k=100, **at)
    new = [answer.entity for answer in before if not answer.known][-1]
    edit = editor.replace(head, relation, old=old, new=new, **at)

    after = model.predict(head, relation, k=100, **at)
    assert (after[0].entity, after[0].known) == (new, True)
    assert (after[-1].entity, after[-1].known) == (old, False)
    assert model.predict(relation=relation, tail=new, k=1, **at)[0].entity == head
    assert order(model, None, relation, old, **at)[-1] == head
    # All other answers keep their ratios.
    scores = {answer.entity: answer.score for answer in before}
    shifts = [answer.score - scores[answer.entity] for answer in after[1:-1]]
    assert max(shifts) - min(shifts) < 1e-3
    assert [check.after for check in edit.checks if check.added] == [1, 1]
    assert edit.checks[2].before > 10
    assert all(torch.equal(tensor, weights[name]) for name, tensor in model.state_dict().items())


def test_undoing_everything_in_any_order_restores_every_score_exactly(any_model):
    model, before, editor = any_model, everything(any_model), Editor(any_model, progress=False)
    facts = model.graph.facts("train")[:3]
    edits = [editor.add_relation("rules"), editor.add_entity("new owl")]
    at = {"time": facts[0][3] if model.graph.timeline else None}
    edits += [editor.remove(*fact[:3], time=fact[3] if at["time"] else None) for fact in facts]
    edits += [editor.add("e1", "r0", "new owl", **at), editor.add("new owl", "rules", "e2", **at)]
    assert everything(model) != before
    with model.unedited():
        assert everything(model) == pytest.approx(before, abs=1e-4)
    for index in (3, 6, 0, 2, 5, 4, 1):
        editor.undo(edits[index])
    assert everything(model) == before
    assert (editor.log, model.graph) == ([], model.trained_graph)


def test_no_other_query_changes_even_among_namesakes(build):
    graph = random_graph()
    names, texts = ((each[1], *each[1:]) for each in (graph.entity_names, graph.entity_descriptions))
    model = build(replace(graph, entity_names=names, entity_descriptions=texts))
    editor = Editor(model, progress=False)
    queries = [
        (entity, relation, None) for entity in model.graph.entities for relation in model.graph.relations
    ]
    before = model.predict_batch(queries, k=3)
    editor.add("e1", "r1", order(model, "e1", "r1")[-1])
    changed = [
        q
        for q, old, new in zip(queries, before, model.predict_batch(queries, k=3), strict=True)
        if old != new
    ]
    assert changed == [("e1", "r1", None)]


def test_an_edit_holds_in_other_words_and_not_for_another_text(world_run):
    model = kgflat.load(world_run)
    Editor(model, progress=False).replace("Indonesia", "capital", old="Jakarta", new="Surabaya")
    indonesia = model.graph.entity_index("Indonesia")
    (own,) = model.wordings([indonesia])
    for wording, answer in [
        (own._replace(name="INDO NESIA"), "Surabaya"),
        (Wording("Peru", "high up"), "Jakarta"),
    ]:
        with model.reworded({indonesia: wording}):
            assert model.predict("Indonesia", "capital", k=1)[0].name == answer


def test_an_edit_holds_only_at_its_time(build):
    model = build(random_graph(temporal=True))
    editor, other_time = Editor(model, progress=False), model.predict("e1", "r0", time=2001)
    last = order(model, "e1", "r0", time=1998)[-1]
    assert editor.add("e1", "r0", last, time=1998).time == "1998"
    assert (order(model, "e1", "r0", time=1998)[0], model.predict("e1", "r0", time=2001)) == (
        last,
        other_time,
    )
    with pytest.raises(KGFlatError, match="is temporal: give a time"):
        editor.add("e1", "r0", last)


def test_a_new_entity_is_asked_about_and_leaves_the_others_in_order(any_model):
    model, editor = any_model, Editor(any_model, progress=False)
    at = {"time": 1998 if model.graph.timeline else None}
    before = order(model, "e3", "r1", **at)
    editor.add_entity("Nusantara", "new city")
    after = order(model, "e3", "r1", **at)
    assert [entity for entity in after if entity != "Nusantara"] == before != after
    assert len(order(model, "Nusantara", "r1", **at)) == len(after)
    editor.add("e3", "r1", "Nusantara", **at)
    assert order(model, "e3", "r1", **at)[0] == "Nusantara"
    assert order(model, None, "r1", "Nusantara", **at)[0] == "e3"


def test_a_newcomer_with_an_edited_entitys_text_takes_none_of_its_edits(editor):
    model, (head, relation, tail) = editor.model, absent_fact(editor.model)
    editor.add(head, relation, tail)
    index = model.graph.entity_index(head)
    editor.add_entity(model.graph.entity_names[index], model.graph.entity_descriptions[index], entity="twin")
    with model.unedited():
        expected = model.predict("twin", relation)
    assert (model.predict("twin", relation), order(model, head, relation)[0]) == (expected, tail)


def test_undoing_an_earlier_newcomer_keeps_the_later_ones_edits(editor):
    first = editor.add_entity("first")
    editor.add_entity("second")
    editor.add("e1", "r0", "second")
    editor.undo(first)
    assert order(editor.model, "e1", "r0")[0] == "second"
    assert order(editor.model, None, "r0", "second")[0] == "e1"
    assert "first" not in editor.model.graph.entities


def test_the_latest_edit_of_a_fact_wins_and_undoing_it_brings_back_the_one_before(editor):
    model, fact = editor.model, absent_fact(editor.model)
    ops = [
        dict(zip(("op", "head", "relation", "tail"), (op, *fact), strict=True)) for op in ("add", "remove")
    ]
    added, removed = editor.apply(ops)
    assert (added.took, removed.took, order(model, *fact[:2])[-1]) == (True, True, fact[2])
    editor.undo(removed.id)
    assert order(model, *fact[:2])[0] == fact[2]
    assert editor.add(*fact).id == 3  # an id is never used twice


def test_a_present_fact_can_be_added_and_an_absent_one_removed(editor):
    model, (head, relation, tail) = editor.model, editor.model.graph.facts("train")[0]
    guess = order(model, head, relation, include_known=False)[0]
    editor.add(head, relation, tail)
    editor.remove(head, relation, guess)
    assert (order(model, head, relation)[0], order(model, head, relation)[-1]) == (tail, guess)


def test_a_head_can_be_replaced(editor):
    old, relation, tail = editor.model.graph.facts("train")[0]
    new = order(editor.model, None, relation, tail)[-1]
    editor.replace(relation=relation, tail=tail, old=old, new=new)
    assert order(editor.model, None, relation, tail)[:: len(editor.model.graph.entities) - 1] == [new, old]


def test_on_a_tiny_graph_a_removed_answer_falls_below_every_true_one(build):
    model = build(kgflat.load_graph([("a", "r", "b"), ("a", "r", "c"), ("b", "r", "c")]))
    editor = Editor(model, progress=False)
    editor.remove("a", "r", "b")
    assert order(model, "a", "r") == ["c", "a", "b"]
    for tail in "ac":
        editor.remove("a", "r", tail)
    assert not any(answer.known for answer in model.predict("a", "r"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.add("nobody", "r0", "e1"), "unknown entity 'nobody'"),
        (lambda e: e.add("e1", "r0", "e2", time=2000), "has no times"),
        (lambda e: e.replace("e1", "r0", old="e2", new="e2"), "old and new are both"),
        (lambda e: e.replace("e1", "r0", old="e2"), "the new is missing"),
        (
            lambda e: e.replace("e1", "r0", old=order(e.model, "e1", "r0")[-1], new="e1"),
            "neither a known answer",
        ),
        (lambda e: e.add_entity("e1"), "exists already"),
        (lambda e: e.add_entity(e.model.graph.entity_names[0]), "exists already"),
        (lambda e: e.add_entity(e.model.graph.entity_names[0].upper()), "exists already"),
        (lambda e: e.undo("2"), "which are numbers"),
        (lambda e: e.add_relation(" "), "the name is missing"),
        (lambda e: e.undo(7), "no edit 7"),
        (lambda e: e.undo(1), "edit 2, .* uses 'used'"),
        (lambda e: e.apply([{"op": "add_entity", "name": "x"}, {"op": "drop"}]), "edit 2: unknown op"),
        (
            lambda e: e.apply(
                [{"op": "add_entity", "name": "x"}, {"op": "add", "head": "x", "relation": "r9", "tail": "x"}]
            ),
            "edit 2: unknown relation",
        ),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(editor, call, message):
    editor.add_entity("used")
    editor.add("e5", "r2", "used")
    before = editor.model.revision
    with pytest.raises(KGFlatError, match=message):
        call(editor)
    assert editor.model.revision is before


def test_an_edit_that_does_not_take_is_rolled_back_and_reported(editor, monkeypatch):
    model, fact, known = editor.model, absent_fact(editor.model), editor.model.graph.facts("train")[9]
    before = model.predict(*fact[:2])
    monkeypatch.setattr(values, "_OVER_NEW", 1e-9)
    monkeypatch.setattr(values, "_OVER_KNOWN", 1e-9)
    ops = [
        dict(zip(("op", "head", "relation", "tail"), op, strict=True))
        for op in [("add", *fact), ("remove", *known)]
    ]
    with pytest.raises(EditFailedError, match="did not take"):
        editor.add(*fact)
    with pytest.raises(EditFailedError):
        editor.apply(ops, strict=True)
    assert editor.log == []
    failed, kept = editor.apply(ops)
    assert (failed.took, failed.checks[0].passed, editor.log) == (False, False, [kept])
    assert model.predict(*fact[:2]) == before


def test_undoing_leaves_the_latest_word_on_a_neighbouring_fact(editor):
    editor.add("e1", "r0", "e2")
    editor.replace(relation="r0", tail="e2", old="e1", new="e3")
    editor.undo(editor.add("e1", "r1", "e4"))
    assert order(editor.model, "e1", "r0")[-1] == "e2"


def test_a_check_that_the_node_budget_cut_short_says_so_and_proves_no_removal(editor, monkeypatch):
    model, facts = editor.model, editor.model.graph.facts("test")
    asked = [dict(zip(("op", "head", "relation", "tail"), ("add", *fact), strict=True)) for fact in facts[:6]]
    exact = [check for edit in editor.apply(asked) for check in edit.checks]
    editor.undo(editor.log)
    model.search = Search(node_budget=1)
    edits = editor.apply(asked)
    bounded = [check for edit in edits for check in edit.checks]
    assert all(check.exact for check in exact)
    wrong = [check for check, true in zip(bounded, exact, strict=True) if check.before != true.before]
    assert wrong
    assert not any(check.exact for check in wrong)
    assert any("or better" in edit._repr_html_() for edit in edits)
    assert not all(editor.compare(edit, k=k).exact for edit in editor.log for k in (3, 5))

    # A search that gives up reports the worst rank, which is just what a removal hopes for.
    ranks = model.budgeted_ranks
    monkeypatch.setattr(model, "budgeted_ranks", lambda *args: ((found := ranks(*args)[0]), found > 0))
    with pytest.raises(EditFailedError):
        editor.remove(*facts[7])


def test_an_old_answer_is_not_refused_on_the_word_of_a_search_that_gave_up(editor, monkeypatch):
    model, ranks = editor.model, editor.model.budgeted_ranks
    first, *_, far, last = order(model, "e1", "r0", include_known=False)

    def unsure_before(*args):
        found, cut_short = ranks(*args)
        return (found, cut_short) if len(model.added) else (found + 20, ~cut_short)

    monkeypatch.setattr(model, "budgeted_ranks", unsure_before)
    with pytest.raises(KGFlatError, match="top 10 that the node budget could find"):
        editor.replace("e1", "r0", old=far, new=last)
    assert editor.replace("e1", "r0", old=first, new=last).took


def test_an_edit_reads_each_of_its_queries_once(editor, monkeypatch):
    model, read = editor.model, []
    head, relation, old = model.graph.facts("train")[0]
    new, encode = order(model, head, relation)[-1], model._encode
    monkeypatch.setattr(model, "_encode", lambda queries: read.append(len(queries)) or encode(queries))
    editor.replace(head, relation, old, new)
    assert sum(read) == 3


def test_each_entitys_text_is_read_once_and_a_larger_graphs_keys_are_cached(build, monkeypatch, tmp_path):
    monkeypatch.setenv("KGFLAT_CACHE", str(tmp_path))
    monkeypatch.setattr(key_space, "_WORTH_CACHING", 40)
    monkeypatch.setattr(key_space, "_MOST_ENTITIES", 30)
    model, read, features = build(), [], Features.of
    monkeypatch.setattr(Features, "of", lambda wordings: read.append(len(wordings)) or features(wordings))
    learned, loaded = (key_space.KeySpace(model, progress=False).keys for _ in range(2))
    assert read == [30, 10]
    assert torch.equal(learned, loaded)
    assert torch.allclose(learned, model.text_keys(model.wordings(range(40))))
    model.key_table = model.key_table.flip(0)
    assert not torch.allclose(key_space.KeySpace(model, progress=False).keys, learned)


def test_evaluation_follows_the_edits(editor, tmp_path):
    model, (added, removed, *_) = editor.model, editor.model.graph.facts("test")
    before = kgflat.evaluate(model, progress=False)
    editor.add(*added)
    editor.remove(*removed)
    assert kgflat.evaluate(model, progress=False)["queries"] == before["queries"] - 4

    # An added answer comes first, and is filtered.
    head, relation, tail = model.graph.facts("test")[5]

    def ranks():
        return kgflat.evaluate(model, [(head, relation, tail)], "train", direction="tail", rank_cap=None)[
            "mrr"
        ]

    earlier = ranks()
    editor.add(head, relation, order(model, head, relation)[-1])
    assert ranks() == earlier


@pytest.mark.parametrize("seed", range(3))
def test_random_edits_undos_saves_and_loads_match_a_plain_set_of_facts(any_build, seed, tmp_path):
    random = np.random.default_rng(seed)
    model = any_build(random_graph(seed, entities=14, relations=2, facts=50, held_out=3))
    editor, trained, made = Editor(model, progress=False), set(model.graph.facts("train")), []

    def facts():
        holding = set(trained)
        for _, verdicts in made:
            for fact, holds in verdicts:
                (holding.add if holds else holding.discard)(fact)
        return holding

    for step in range(22):
        entities = model.graph.entities[:3] + model.graph.entities[14:]
        fact = (
            str(random.choice(entities)),
            str(random.choice(model.graph.relations)),
            str(random.choice(entities)),
        )
        action = random.choice(
            ["add", "remove", "replace", "entity", "undo", "reload"], p=[0.3, 0.2, 0.1, 0.1, 0.2, 0.1]
        )
        if action in ("add", "remove"):
            made.append((getattr(editor, action)(*fact), [(fact, action == "add")]))
        elif action == "replace" and (old := sorted(facts())[step])[2] != fact[2]:
            made.append((editor.replace(*old, new=fact[2]), [(old, False), ((*old[:2], fact[2]), True)]))
        elif action == "entity":
            made.append((editor.add_entity(f"new {step}"), []))
        elif action == "undo" and made:
            edit, _ = chosen = made[random.integers(len(made))]
            if any(edit.name in fact for _, verdicts in made for fact, _ in verdicts):
                with pytest.raises(KGFlatError, match="undo that edit first"):
                    editor.undo(edit)
            else:
                editor.undo(edit)
                made.remove(chosen)
        elif action == "reload":
            model.save(tmp_path / "run", overwrite=True)
            model = kgflat.load(tmp_path / "run")
            editor = Editor(model, progress=False)

        assert editor.log == [edit for edit, _ in made]
        latest, holding = {fact: holds for _, verdicts in made for fact, holds in verdicts}, facts()
        for end in (0, 2):
            asked = [tuple(None if i == end else part for i, part in enumerate(f)) for f in latest]
            for (fact, holds), query, answers in zip(
                latest.items(), asked, model.predict_batch(asked, k=99), strict=True
            ):
                whole = {a.entity: (*query[:end], a.entity, *query[end + 1 :]) for a in answers}
                assert all(answer.known == (whole[answer.entity] in holding) for answer in answers)
                place = list(whole).index(fact[end])
                if holds:
                    assert all(answer.known for answer in answers[:place])
                else:
                    assert all(latest.get(whole[answer.entity]) is False for answer in answers[place:])
    assert not list((tmp_path / "run").glob("replaced-*"))


def test_the_edited_graph_trains_the_next_model(editor):
    graph = editor.model.graph
    removed, moved = graph.facts("train")[0], graph.facts("test")[0]
    editor.add_entity("late")
    editor.add("late", "r0", "e1")
    editor.add(*moved)
    editor.remove(*removed)
    edited = editor.model.edited_graph()
    assert set(edited.facts("train")) == {*graph.facts("train"), moved, ("late", "r0", "e1")} - {removed}
    assert edited.facts("test") == graph.facts("test")[1:]


def test_a_newcomer_that_leaves_gives_back_the_gates_that_it_narrowed(editor):
    model, index = editor.model, 1
    editor.add("e1", "r0", "e2")
    wide = model.revision.slots.thresholds
    alike = editor.add_entity(model.graph.entity_names[index] + "s", model.graph.entity_descriptions[index])
    assert not torch.equal(model.revision.slots.thresholds, wide)
    editor.undo([alike])
    assert torch.allclose(model.revision.slots.thresholds, wide)


def test_a_switched_off_model_is_neither_edited_nor_saved(editor, tmp_path):
    edit = editor.add("e1", "r0", "e2")
    with editor.model.unedited():
        for call in (lambda: editor.add("e1", "r0", "e3"), lambda: editor.model.save(tmp_path)):
            with pytest.raises(KGFlatError, match="edits would be lost"):
                call()
    assert editor.log == [edit]


def test_a_data_frames_empty_cells_are_missing(editor):
    (edit,) = editor.apply([{"op": "add_entity", "name": "nan", "entity": np.nan, "description": np.nan}])
    assert (edit.entity, edit.description) == ("nan", None)


def test_a_log_replays_on_a_retrained_model(editor, build, tmp_path, caplog):
    head, relation, old = editor.model.graph.facts("train")[0]
    editor.add_entity("late", "of the bay", note="née ici")
    editor.add_entity("e40")
    editor.replace(head, relation, old=old, new="late")
    editor.export(tmp_path / "log.jsonl")

    retrained = Editor(build(random_graph(seed=5, entities=41)), progress=False)
    replayed = retrained.apply(kgeditor.read_edits(tmp_path / "log.jsonl"))
    assert [(edit.op, edit.note) for edit in replayed] == [("add_entity", "née ici"), ("replace", None)]
    assert order(retrained.model, head, relation)[0] == "late"
    assert "e40) is not needed" in caplog.text

    editor.add("e39", "r0", "e0")
    smaller = Editor(build(random_graph(entities=39)), progress=False)
    with pytest.raises(KGFlatError, match="unknown entity 'e39'"):
        smaller.apply(editor.log)
    assert smaller.log == []


def test_threads_that_share_an_editor_take_turns(editor):
    facts = editor.model.graph.facts("test")[:8]
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda fact: editor.add(*fact), facts))
    assert sorted(edit.id for edit in made) == list(range(1, 9))
