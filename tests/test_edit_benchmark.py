"""Building an edit set, and training and scoring editors on it."""

import json
import shutil
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny import save_encoder
from transformers import AutoModelForMaskedLM

import kgeditor
import kgflat
from kgeditor import store
from kgeditor.building import Recipe, plans, selection
from kgeditor.building import command as building
from kgeditor.building.recipes import for_named_set
from kgeditor.cli import main, reports
from kgeditor.hypernetwork.data import EditData
from kgeditor.hypernetwork.losses import Losses
from kgeditor.hypernetwork.module import MetaTraining
from kgeditor.hypernetwork.traces import Outputs, Trace
from kgeditor.methods import EditMethod
from kgeditor.nearby import for_scoring, touched_queries
from kgeditor.rewording import HELD_OUT_KIND, KINDS, TRAINING_KINDS, reword
from kgeditor.scoring import _estimate, score_method
from kgflat import KGFlatError
from kgflat.cli import main as kgflat_main
from kgflat.graph.edits import old_facts
from kgflat.graph.queries import Examples, among, facts_of
from kgflat.metrics import RetentionAtK
from kgflat.models.patch import Patch
from kgflat.report import stored
from kgflat.text import Wording
from kgflat.training.budget import Budget

FEW = {"edits": 8, "locality": 8}


def options(backbone, **more):
    small = {"model": {"backbone": backbone, "reader_steps": 25, "embedding_evidence": False}}
    return (
        small
        | {"max_steps": 2, "data": {"validation_queries": 20}, "edits": (12, 4, 8), "locality": 40}
        | more
    )


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KGFLAT_CACHE", str(tmp_path / "user-cache"))


@pytest.fixture(scope="module")
def edit_run(backbone, tmp_path_factory):
    run = tmp_path_factory.mktemp("built") / "edit"
    kgeditor.build("world", run, "edit", **options(backbone))
    return run


@pytest.fixture(scope="module")
def add_run(encoder, tmp_path_factory):
    run = tmp_path_factory.mktemp("built") / "add"
    model = {"predictor": "masked", "backbone": encoder}
    recipe = options(None, model=model, max_steps=20, all_splits=True, pretraining_facts=2500)
    with pytest.MonkeyPatch.context() as patch:
        # So small a random encoder cannot beat answer frequency.
        patch.setattr(selection, "frequency_ranks", lambda graph, rows, true: torch.full((len(rows),), 99))
        kgeditor.build("world", run, "add", **recipe)
    return run


@pytest.fixture(scope="module")
def triple_run(add_run, encoder, tmp_path_factory):
    run = tmp_path_factory.mktemp("built") / "triple"
    model = {"predictor": "triple", "backbone": encoder, "rerank": str(add_run), "candidates": 4}
    kgeditor.build(add_run, run, model=model, max_steps=2)
    return run


@pytest.fixture(params=["edit_run", "add_run"])
def any_run(request):
    return request.getfixturevalue(request.param)


def answers(model, query, **options):
    entity, directed, _ = query
    ends = [model.graph.entities[entity], None][:: -1 if directed % 2 else 1]
    found = model.predict(ends[0], model.graph.relations[directed // 2], ends[1], **options)
    return [model.graph.entity_index(answer.entity) for answer in found]


def test_an_edit_corrects_a_wrong_fact_that_the_base_model_learned(edit_run):
    model, edits, world = kgflat.load(edit_run), kgeditor.load_edit_set(edit_run), kgflat.load_graph("world")
    sizes = [
        len(getattr(edits, name)) for name in ("train", "valid", "test", "train_locality", "test_locality")
    ]
    assert (edits.label, sizes, edits.overlaps()) == ("E-world (rebuilt)", [12, 4, 8, 20, 20], [])
    assert among(facts_of(edits.test), world.train).all()
    assert among(old_facts(edits.test), model.graph.train).all()
    assert not among(old_facts(edits.test), np.concatenate([world.train, world.valid, world.test])).any()
    for *query, new, old in edits.test:
        best = answers(model, query, k=2000)
        assert best.index(old) < best.index(new)
    assert edits.origin["base_mrr"] > edits.origin["frequency_mrr"]
    assert kgflat.evaluate(model, limit=4, progress=False)["queries"] == 4  # it never saw the test facts


def test_an_addition_is_about_an_entity_without_training_facts(add_run, capsys):
    graph, edits = kgflat.load_graph(add_run), kgeditor.load_edit_set(add_run)
    assert (len(graph.train) + len(graph.valid), len(graph.entities)) == (2500, 1884)
    seen = set(graph.train[:, [0, 2]].ravel())
    unseen = [set(edits.split(name)[:, [0, 3]].ravel()) - seen for name in ("train", "valid", "test")]
    assert all(len({*row[[0, 3]]} - seen) == 1 for row in edits.test)
    assert sum(map(len, unseen)) == len(set.union(*unseen))
    assert not set.union(*unseen) & set(graph.valid[:, [0, 2]].ravel())
    assert kgflat_main(["test", "--run", str(add_run)]) == 2
    assert "took in the graph's test facts" in capsys.readouterr().err


def test_an_interrupted_build_resumes_and_gives_the_same_set(edit_run, backbone, tmp_path, monkeypatch):
    fit, fitted = kgflat.fit, []

    def interrupted_once(*args, **kwargs):
        fitted.append(fit(*args, **kwargs))
        if len(fitted) == 2:
            raise KeyboardInterrupt
        return fitted[-1]

    monkeypatch.setattr(kgflat, "fit", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        kgeditor.build("world", tmp_path, "edit", **options(backbone))
    with pytest.raises(KGFlatError, match="unfinished build with other options"):
        kgeditor.build("world", tmp_path, "edit", **options(backbone, seed=1))
    for _ in range(2):
        again = kgeditor.build("world", tmp_path, "edit", **options(backbone))
    first = kgeditor.load_edit_set(edit_run)
    assert (len(fitted), again.content_hash(), again.origin) == (3, first.content_hash(), first.origin)
    with pytest.raises(KGFlatError, match="already holds a run"):
        kgeditor.build("world", tmp_path, "edit", **options(backbone, seed=1))


def test_a_build_reads_a_file_as_told_and_refuses_several_devices(tmp_path, capsys):
    (tmp_path / "facts.csv").write_text("a,b,c\n")
    command = ["build", f"--data.graph={tmp_path / 'facts.csv'}", "--task=add", f"--out={tmp_path / 'run'}"]
    for option, cause in (
        ("--data.read.separator=ab", "one character"),
        ("--trainer.devices=2", "one device"),
    ):
        assert main([*command, option]) == 2
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize("command", ["fit", "test"])
def test_a_users_backbone_is_imported_when_named(command, edit_run, capsys):
    assert main([command, f"--run={edit_run}", "--predictor=nowhere.Mine"]) == 2
    assert "cannot import nowhere.Mine" in capsys.readouterr().err


def test_a_build_keeps_every_nested_option(monkeypatch):
    monkeypatch.setattr(building, "build_run", lambda graph, out, recipe, *_: recipe)
    options = ["--data.graph=world", "--out=run", "--model.search.method=beam", "--model.search.beams", "5"]
    assert building.build_from_options(options)[1].model == {"search.method": "beam", "search.beams": "5"}


def test_a_base_model_that_answer_frequency_beats_is_refused(build):
    world, recipe, random = kgflat.load_graph("world"), Recipe("add"), np.random.default_rng(0)
    plan = plans.hold_out_entities(world, recipe, random)
    with pytest.raises(KGFlatError, match="answer frequency alone gives"):
        selection.select(build(plan.graph, evidence=False), plan, recipe, random)


def test_a_published_name_selects_its_recipe_under_the_users_options():
    graph, recipe = for_named_set("A-WN18RR", Recipe(locality=99))
    assert (graph, recipe.task, recipe.pretraining_facts, recipe.locality) == ("WN18RR", "add", 69721, 99)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("build --data.graph world --out NEW", "name a task"),
        ("build --data.graph e-fb15k-237 --task add --out NEW", "is a set for the task edit"),
        ("build --data.graph world --task add --trainer.max_time 00:00:01:00 --out NEW", "budgeted in steps"),
        ("build --data.graph world --task add --seeds 3 --out NEW", "did you mean --seed?"),
        ("build --task add", "name a graph"),
        ("fit --run RUN --json=1", "ignored explicit argument"),
        ("fit --run NEW", "does not exist"),
        ("fit --run RUN --method rome", "unknown method 'rome'"),
        ("fit --run RUN --name ../up", "an editor's name"),
        ("fit --run RUN --method slots --editor.units 3", "unknown option --editor.units"),
        ("fit --run RUN --method no.Such", "cannot import no.Such"),
        ("fit --run RUN --method json.JSONDecoder", "must be declared as"),
        ("fit --run RUN --name new --editor.units 0", "units must be at least 1"),
        ("test --run RUN --method absent", "train it with `kgeditor fit`"),
    ],
)
def test_a_mistake_gets_one_line(args, message, edit_run, tmp_path, capsys):
    assert (
        main([{"NEW": str(tmp_path / "new"), "RUN": str(edit_run)}.get(arg, arg) for arg in args.split()])
        == 2
    )
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        *((key, {}) for key in ("kgeditor", "slots", "calinet", "lookup")),
        ("kgeditor", {"generator": "published", "refining_steps": 2}),
        *((key, {"rate": 0.03, "steps": 6}) for key in ("finetune", "k-adapter")),
        *((key, {"layers": 3}) for key in ("ke", "mend")),
    ],
)
@pytest.mark.parametrize("run", ["edit_run", "add_run", "triple_run"])
def test_every_method_applies_saves_loads_and_switches_off(run, method, settings, tmp_path, request):
    any_run = request.getfixturevalue(run)
    if run == "triple_run" and method in ("slots", "lookup"):
        with pytest.raises(KGFlatError, match="scores one by one"):
            kgeditor.fit(any_run, method)
        return
    fitted = kgeditor.fit(
        any_run, method, name="crossed", overwrite=True, editor=settings, max_steps=2, data=FEW
    )
    base, edits = kgflat.load(any_run), kgeditor.load_edit_set(any_run)
    rows, fingerprint = edits.test[:1], base.fingerprint()

    traced = Trace.of_edits(base, rows).rows[0]
    refuted = (
        np.array([[*traced[:3], answer] for answer in traced[4:] if answer >= 0]).reshape(-1, 4).astype(int)
    )

    def score(model):
        with model.answering():
            true, *false = model.log_probs(Examples.singly(np.concatenate([rows[:, :4], refuted])))
        return float(true + sum((1 - each.exp()).log() for each in false))

    before = score(base)
    with fitted.applied(base, rows, both_directions=False if len(refuted) else None):
        after = score(base)
        if method == "lookup":
            with pytest.raises(KGFlatError, match="no part of the model"):
                base.save(tmp_path / "edited")
        else:
            base.save(tmp_path / "edited")
            assert score(kgflat.load(tmp_path / "edited")) == pytest.approx(after, abs=1e-4)
        with base.unedited():
            assert score(base) == before
    # KE and MEND start with small steps, and an untrained classifier leaves little to gain. Its facts
    # read so alike that refining overshoots until its rate has been learned.
    gain = abs(after - before) if run == "triple_run" and "refining_steps" in settings else after - before
    assert gain > (0.02 if method in ("ke", "mend") else 0.5) / (50 if run == "triple_run" else 1)
    assert (score(base), base.fingerprint()) == (before, fingerprint)
    with kgeditor.load_editor(any_run, base, "crossed").applied(base, rows, False if len(refuted) else None):
        assert score(base) == pytest.approx(after, abs=1e-4)


def test_a_reranker_gets_the_same_edits_and_their_answers_as_candidates(triple_run, add_run, tmp_path):
    model, edits = store.open_benchmark(triple_run, "cpu")
    assert np.array_equal(edits.test, kgeditor.load_edit_set(add_run).test)
    assert "base_mrr" not in edits.origin
    edit = edits.test[:1]
    assert edit[0, 3] not in answers(model, edit[0, :3])
    with kgeditor.fit(triple_run, "zero-shot").applied(model, edit):
        model.save(tmp_path / "edited")
    assert edit[0, 3] in answers(kgflat.load(tmp_path / "edited"), edit[0, :3])
    report = kgeditor.test(triple_run, "zero-shot", progress=False)
    assert report["candidates"] == "the top 4 of a masked model, and the edits' answers"
    assert (report["rk@3"], report["er_roc"]) == (1, None)


@pytest.mark.parametrize("run", ["edit_run", "triple_run"])
def test_what_a_frozen_model_keeps_changes_no_state(run, request):
    model, edits = store.open_benchmark(request.getfixturevalue(run), "cpu")
    examples = Examples.singly(edits.test[:2])
    patch = Patch({name: 2 * own for name, own in model.network.named_parameters() if "." in name})
    reworded = {int(edits.test[0, 0]): Wording("green owl")}

    def states():
        found = []
        for context in (patch.on(model.network), nullcontext(), model.reworded(reworded), nullcontext()):
            with context, model.answering():
                forks = model.forks(examples, with_states=True)
            found.append(torch.cat([forks.states.flatten(), forks.log_probs]))
        return found

    usual = states()
    assert not torch.allclose(usual[0], usual[1])
    assert not torch.allclose(usual[2], usual[1])
    with model.frozen():
        torch.testing.assert_close(states(), usual, atol=1e-4, rtol=1e-4)


def test_shared_ranks_change_no_figure_and_a_method_may_not_change_the_weights(edit_run, tmp_path):
    model, edits = store.open_benchmark(edit_run, "cpu")
    editor = EditMethod.named("calinet").create(model, {"steps": 2, "rate": 0.3})
    protocol = {"split": "valid", "limit": 2, "batch_size": 1, "protocol": "filtered", "seed": 0}

    def figures(cache):
        return score_method(editor, model, edits, progress=False, cache=cache, **protocol) | {
            "ms_per_edit": 0
        }

    assert figures(False) == figures(True) == figures(True)
    assert len(list(tmp_path.glob("user-cache/*/*.safetensors"))) == 3
    editor.change = lambda model, edits: model.prompts.data.mul_(2)
    with pytest.raises(KGFlatError, match="changed the model's own weights"):
        figures(False)


def test_replacing_an_editor_drops_only_its_reports_and_a_failed_fit_is_not_drawn(
    edit_run, tmp_path, monkeypatch
):
    run = shutil.copytree(edit_run, tmp_path / "run")
    (folder := run / "editors" / "mine").mkdir(parents=True)
    for name in ("test", "notes"):
        (folder / f"{name}.json").write_text("{}")
    quick = {"name": "mine", "overwrite": True, "data": FEW, "trainer": {"log_every_n_steps": 1}}
    kgeditor.fit(run, max_steps=2, **quick)
    assert [path.name for path in folder.glob("*.json")] == ["notes.json"]
    monkeypatch.setattr(store, "write_editor", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        kgeditor.fit(run, max_steps=1, **quick)
    assert len(list(folder.glob("logs/*/metrics.csv"))) == 2
    assert list(stored.curves(folder)["train/kl"]) == [0, 1]


def test_scores_say_when_the_node_budget_left_ranks_open(edit_run):
    model, edits = store.open_benchmark(edit_run, "cpu")
    model.search, editor = kgflat.Search(node_budget=1), EditMethod.named("zero-shot").create(model, {})
    model.network_weight.fill_(0.5)  # the evidence alone needs no search
    model.trust.fill_(1)
    editor.base = model.fingerprint()
    protocol = {"split": "valid", "limit": 2, "batch_size": 2, "protocol": "filtered", "seed": 0}
    first, again = (score_method(editor, model, edits, progress=False, cache=True, **protocol) for _ in "12")
    assert first["inexact_ranks"] == again["inexact_ranks"] > 0
    assert "Not exact" in reports.scores(first | {"name": "mine"})
    model.search = kgflat.Search()  # the cached ranks are another search's
    assert score_method(editor, model, edits, progress=False, cache=True, **protocol)["inexact_ranks"] == 0


def test_a_standard_error_counts_batches_and_not_queries():
    before, after = torch.ones(40, dtype=torch.long), torch.tensor([1, 9]).repeat_interleave(20)
    assert _estimate(RetentionAtK(3), before, after, torch.arange(40)) == pytest.approx((0.5, 0.5 / 39**0.5))
    assert _estimate(RetentionAtK(3), before, after, after) == pytest.approx((0.5, 0.5))


def test_the_hypernetwork_also_holds_for_a_name_in_another_case(edit_run):
    model, edits = store.open_benchmark(edit_run, "cpu")
    rows, losses = edits.test[:1], []
    entities = rows[:, 0].tolist()
    shouted = {
        e: own._replace(name=own.name.upper())
        for e, own in zip(entities, model.wordings(entities), strict=True)
    }
    for other_cases in (False, True):
        editor = kgeditor.fit(
            edit_run, name="cases", overwrite=True, max_steps=0, data=FEW, editor={"other_cases": other_cases}
        )
        with editor.applied(model, rows, False), model.reworded(shouted), model.answering():
            losses.append(-float(model.log_probs(Examples.singly(rows)).mean()))
    assert losses[1] < losses[0] / 4


def test_an_editor_and_an_edit_set_refuse_another_model(edit_run, tmp_path):
    run = shutil.copytree(edit_run, tmp_path / "run")
    editor, other = kgeditor.fit(run, "zero-shot", overwrite=True), kgflat.load(run)
    with pytest.raises(KGFlatError, match="already has an editor"):
        kgeditor.fit(run, "zero-shot")
    other.prompts.data[0, 0] += 1
    with pytest.raises(KGFlatError, match="trained for another model"):
        kgeditor.load_editor(run, other, "zero-shot")
    with (
        pytest.raises(KGFlatError, match="trained for another model"),
        editor.applied(other, kgeditor.load_edit_set(run).test),
    ):
        pass
    other.save(run, overwrite=True)
    with pytest.raises(KGFlatError, match="built for another model"):
        kgeditor.test(run, "zero-shot")


def test_an_editor_is_not_tested_on_a_set_that_was_split_again(edit_run, tmp_path):
    run, edits = shutil.copytree(edit_run, tmp_path / "run"), kgeditor.load_edit_set(edit_run)
    kgeditor.fit(run, max_steps=0, data=FEW, overwrite=True)
    replace(edits, train=edits.test, test=edits.train).save(run / "edit-set")
    with pytest.raises(KGFlatError, match="trained on another edit set"):
        kgeditor.test(run)


def test_a_model_saved_with_a_benchmarks_edits_says_so(edit_run, tmp_path, capsys):
    model = kgflat.load(edit_run)
    with kgeditor.fit(edit_run, "slots", overwrite=True).applied(model, [("Peru", "capital", "Quito")]):
        model.save(tmp_path)
    for command, is_edited in ((["log"], True), (["undo", "--all"], False), (["log"], False)):
        assert main([*command, "--run", str(tmp_path)]) == 0
        assert ("which no log lists" in capsys.readouterr().out) == is_edited
        assert (kgflat.load(tmp_path).predict("Peru", "capital")[0].name == "Quito") == is_edited


def prepared(run, cache, method="kgeditor", **settings):
    (model, edits), data = store.open_benchmark(run, "cpu"), EditData(**FEW, cache=cache)
    data.prepare(model, edits, seed=0, progress=False)
    torch.manual_seed(0)
    module = MetaTraining()
    module.prepare(EditMethod.named(method).create(model, settings), model, data, Budget())
    return model, edits, data, module


@pytest.mark.parametrize("generator", ["anchored", "published"])
def test_the_cache_gives_the_same_losses(any_run, generator):
    losses = []
    for cache in (True, False):
        _, _, data, module = prepared(any_run, cache, generator=generator)
        losses.append(
            [loss.item() for loss in module.losses(data.lesson(np.array([5, 2]), np.array([7, 0, 3])))]
        )
    assert losses[0] == pytest.approx(losses[1], rel=1e-2, abs=1e-4)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("kgeditor", {"generator": "published"}),
        ("k-adapter", {"rate": 0.03, "steps": 2}),
        ("finetune", {"steps": 2}),
    ],
)
def test_the_training_loss_is_the_edited_models_own(any_run, method, settings):
    model, edits = store.open_benchmark(any_run, "cpu")
    trace, editor = Trace.of_edits(model, edits.valid), EditMethod.named(method).create(model, settings)
    with editor.applied(model, edits.valid, both_directions=False), model.answering():
        loss = float(Losses(model.change, Outputs.of(model)).surprise(trace))
        assert loss == pytest.approx(-float(model.log_probs(Examples.singly(edits.valid)).mean()), abs=1e-3)
    assert loss != pytest.approx(-float(model.log_probs(Examples.singly(edits.valid)).mean()), abs=1e-2)


@pytest.mark.parametrize(
    ("method", "settings"), [("kgeditor", {"generator": "published", "layer": 2}), ("ke", {}), ("mend", {})]
)
def test_meta_training_through_the_network_lowers_the_loss_and_spares_its_weights(edit_run, method, settings):
    model, _, data, module = prepared(edit_run, True, method, **settings)
    lesson, fingerprint, losses = data.lesson(np.arange(2), np.arange(2)), model.fingerprint(), []
    optimizer = torch.optim.Adam(module.editor.parameters(), 0.003)
    for _ in range(8):
        losses.append(module.losses(lesson)[0])
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    assert (losses[-1] < losses[0] - 0.05, model.fingerprint()) == (True, fingerprint)


def test_refining_lowers_the_loss_and_meta_training_differentiates_through_it(edit_run):
    losses = []
    for steps in (0, 3):
        _, _, data, module = prepared(edit_run, True, generator="published", refining_steps=steps)
        losses.append(module.losses(data.lesson(np.arange(2), np.arange(2)))[0])
    losses[1].backward()
    assert losses[1] < losses[0]
    assert module.editor.log_refining_rate.grad.abs() > 0


def test_training_never_meets_a_held_out_query_or_the_held_out_rewording(edit_run, monkeypatch):
    traced = []
    for name in ("of_edits", "of_locality"):
        trace = getattr(Trace, name)
        monkeypatch.setattr(
            Trace, name, lambda model, rows, trace=trace: (traced.append(rows[:, :3]), trace(model, rows))[1]
        )
    monkeypatch.setitem(KINDS, HELD_OUT_KIND, None)
    _, edits, _, _ = prepared(edit_run, True)
    random = np.random.default_rng(0)
    near = [for_scoring(edits).sharing_entity(edits.train, random) for _ in range(9)]
    scored = [edits.test_locality, *near, touched_queries(np.concatenate([edits.valid, edits.test]))]
    held_out = np.concatenate([rows[:, :3] for rows in scored])
    assert len(np.concatenate(traced)) > 25
    assert not among(np.concatenate(traced), held_out).any()


def test_only_a_rewording_that_changes_the_input_counts(build_masked, build):
    random = np.random.default_rng(0)
    assert reword(build(description_tokens=0), range(40), ["drop", "reorder"], random) == {}
    assert reword(build_masked(), range(40), ["case"], random) == {}  # its tokenizer ignores case
    assert len(reword(build(), range(40), TRAINING_KINDS, random)) == 40


class Vandal(EditMethod, key="vandal"):
    """Removes the answer of every test locality query, and makes no edit."""

    def change(self, model, edits):
        graph = model.graph
        kgeditor.Editor(model, progress=False).apply(
            {
                "op": "remove",
                "head": graph.entities[h],
                "relation": graph.relations[r],
                "tail": graph.entities[t],
            }
            for h, r, t, _ in facts_of(self.locality[:5])
        )


def test_the_figures_tell_doing_nothing_from_editing_and_from_harming(edit_run, capsys):
    Vandal.locality = kgeditor.load_edit_set(edit_run).test_locality
    reports = {}
    for method in ("zero-shot", "slots", "lookup", "vandal"):
        assert main(["fit", "--run", str(edit_run), "--method", method, "--overwrite"]) == 0
        capsys.readouterr()
        assert main(["test", "--run", str(edit_run), "--method", method, "--batch-size", "4", "--json"]) == 0
        reports[method] = json.loads(capsys.readouterr().out)
    nothing, slots, lookup, vandal = reports.values()
    assert (lookup["succ@1"], lookup["rk@3"], lookup["reworded_succ@1"]) == (1, 1, 0)
    assert [nothing[key] for key in ("succ@1", "rk@3", "prediction_rk@3", "er_roc", "rk_roc")] == [
        0,
        1,
        1,
        0,
        0,
    ]
    assert [slots[key] for key in ("succ@1", "inverse_succ@1", "rk@3", "same_entity_rk@3")] == [1, 1, 1, 1]
    assert 0.65 < vandal["rk@3"] < 0.85  # five of twenty
    assert vandal["rk_roc"] > 0.9
    assert (slots["queries"]["rk@3"], slots["edit_set"]) == (2 * 16, "E-world (rebuilt)")
    assert slots["base_model_hash"] == kgflat.load(edit_run).fingerprint()

    published = kgeditor.test(edit_run, "slots", protocol="published", batch_size=4, progress=False)
    assert published["succ@1"] == published["raw_succ@1"] == 1 > published["inverse_succ@1"]
    assert main(["validate", "--run", str(edit_run), "--method", "zero-shot"]) == 0
    assert "E-world (rebuilt): 4 valid edits" in capsys.readouterr().out
    with pytest.raises(KGFlatError, match="between 1 and 64"):
        kgeditor.test(edit_run, "slots", batch_size=65)


def test_the_published_layout_and_checkpoint_make_a_run(edit_run, tmp_path):
    assert main(["export", "--run", str(edit_run), "--out", str(tmp_path / "files")]) == 0
    graph = kgflat.load_graph(edit_run)
    checkpoint = save_encoder(
        tmp_path / "checkpoint", "bert", AutoModelForMaskedLM, len(graph.entities) + len(graph.relations)
    )
    args = [
        "--data.graph",
        str(tmp_path / "files"),
        "--checkpoint",
        checkpoint,
        "--out",
        str(tmp_path / "run"),
    ]
    assert main(["build", *args]) == 0
    assert np.array_equal(
        kgeditor.load_edit_set(tmp_path / "run").test, kgeditor.load_edit_set(edit_run).test
    )
    kgeditor.fit(tmp_path / "run", max_steps=0, data=FEW)
    assert kgeditor.test(tmp_path / "run", limit=2, progress=False)["er_roc"] > 0
