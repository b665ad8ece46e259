import io
from contextlib import contextmanager
from dataclasses import replace

import matplotlib
import pytest
from tiny import random_graph

import kgeditor
from kgeditor.comparison import compare
from kgeditor.picture import radius
from kgflat import KGFlatError


def scores(predictions):
    return {each.entity: each.score for each in predictions}


def test_before_is_the_model_with_every_other_edit(any_build):
    model = any_build(random_graph(temporal=True))
    editor = kgeditor.Editor(model, progress=False)
    old, relation, tail, time = model.graph.facts("train")[0]
    query = {"tail": tail, "relation": relation, "time": time}
    *_, other, new = (each.entity for each in model.predict(**query, k=30))
    editor.add(other, relation, tail, time=time)
    before = model.predict(**query, k=40)
    edit = editor.replace(**query, old=old, new=new)
    after, revision = model.predict(**query, k=40), model.revision

    found = editor.compare(edit.id, k=4)
    assert model.revision is revision
    assert (found.query, found.edited) == (query, {old: False, new: True})
    for shown, whole in ((found.before, before), (found.after, after)):
        assert scores(shown).keys() >= {old, new}
        assert scores(shown) == pytest.approx({each: scores(whole)[each] for each in scores(shown)}, abs=1e-4)
        assert [each.score for each in shown[:4]] == pytest.approx(
            [each.score for each in whole[:4]], abs=1e-4
        )
    assert found.kept == len(found.nearby) == 24
    assert query not in found.nearby
    for near in found.nearby:
        assert near["relation"] == relation or near.get("head", near.get("tail")) in (old, new, tail)
    with pytest.raises(KGFlatError, match="is head, not 'tail'"):
        editor.compare(edit, direction="tail")
    with pytest.raises(KGFlatError, match="no query to compare"):
        editor.compare(editor.add_entity("Atlantis"))


def test_a_nearby_query_that_changes_is_counted(build):
    model = build()
    editor = kgeditor.Editor(model, progress=False)
    edit = editor.add(*model.graph.facts("test")[0])
    near = next(query for query in editor.compare(edit).nearby if "head" in query)

    @contextmanager
    def otherwise():
        other = editor.add(**near, tail=model.predict(**near, k=40)[-1].entity)
        yield
        editor.undo(other)

    found = compare(model, edit, otherwise(), None, 3)
    assert near in found.changed
    assert found.kept == len(found.nearby) - len(found.changed)


def test_the_picture_and_the_tables_show_the_scores_and_keep_names_as_text(build):
    graph, name = random_graph(), r"<i>$\oops$"
    model = build(replace(graph, entity_names=(name, *graph.entity_names[1:])))
    editor = kgeditor.Editor(model, progress=False)
    results = editor.apply([{"op": "add", "head": "e5", "relation": "r0", "tail": "e0", "note": name}])
    found, settings = editor.compare(results[0]), dict(matplotlib.rcParams)

    figure = found.picture()
    figure.savefig(io.BytesIO(), format="svg")
    assert dict(matplotlib.rcParams) == settings
    assert figure.canvas.manager is None  # pyplot does not hold it
    for axes, side in zip(figure.axes, (found.before, found.after), strict=True):
        points = axes.collections[1].get_offsets()
        assert sorted(points[:, 1]) == pytest.approx([radius(each.score) for each in side])
        (angle,) = (text.get_position()[0] for text in axes.texts if text.get_text() == name)
        assert points[points[:, 0] == angle, 1] == pytest.approx(radius(scores(side)["e0"]))

    for shown in (found, results, results[0], editor.log, editor.undo(results)):
        assert "&lt;i&gt;" in shown._repr_html_()
        assert "<i>" not in shown._repr_html_()
    assert "Rank before" in results[0]._repr_html_()
