"""`fit --init`: starting from the model of a smaller graph."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny import random_graph

import kgflat
from kgflat import KGFlatError
from kgflat.graph.queries import without
from kgflat.models.lineage import inherit
from kgflat.models.transfer import transfer


def reversed_order(graph):
    """The same graph, with every entity and relation at another index."""
    texts = ("entities", "entity_names", "entity_descriptions", "relations", "relation_names")
    last = np.array([len(graph.entities) - 1, len(graph.relations) - 1, len(graph.entities) - 1, 0])
    splits = {name: last + graph.split(name) * [-1, -1, -1, 1] for name in ("train", "valid", "test")}
    return replace(graph, **{name: getattr(graph, name)[::-1] for name in texts}, **splits)


def distinctly_named(graph):
    names = {
        "entity_names": tuple(f"{name} {index}" for index, name in enumerate(graph.entity_names)),
        "relation_names": tuple(f"{name} {index}" for index, name in enumerate(graph.relation_names)),
    }
    return replace(graph, **names)


def shaken(model):
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("temporal", [False, True])
def test_every_table_follows_the_ids(any_build, temporal):
    # So small that no budget of the evidence samples by index.
    graph = distinctly_named(random_graph(entities=12, relations=4, facts=40, held_out=8, temporal=temporal))
    earlier, model = shaken(any_build(graph)), any_build(reversed_order(graph))
    facts = graph.facts("test")
    if earlier.has_evidence:
        model.network_weight.data.copy_(earlier.network_weight)
        for each in (earlier, model):
            each.evidence.weights[1] = 1
    assert model.score(facts) != pytest.approx(earlier.score(facts), abs=0.1)
    transfer(earlier, model)
    assert model.score(facts) == pytest.approx(earlier.score(facts), abs=0.02)


def test_a_grown_graph_keeps_what_was_learned_and_scores_none_of_it(build, backbone, tmp_path, caplog):
    old = random_graph()
    earlier = shaken(build(old))
    earlier.save(tmp_path / "old")
    grown = replace(
        old,
        entities=(*old.entities, "new"),
        entity_names=(*old.entity_names, "new"),
        entity_descriptions=(*old.entity_descriptions, ""),
        relations=(*old.relations, "near"),
        relation_names=(*old.relation_names, "near"),
        train=np.concatenate([old.train[15:], [(40, 3, 0, 0)]]),
        valid=np.concatenate([old.valid, old.train[:5]]),
        test=np.concatenate([old.test, old.train[5:10]]),
    )
    frozen = {"learning_rate": 0, "embedding_steps": 0, "reader_steps": 0}
    options = {"backbone": backbone, "max_steps": 1, "model": frozen}
    model = kgflat.fit(reversed_order(grown), tmp_path / "new", init=tmp_path / "old", **options)
    assert torch.equal(model.backbone.embeddings, earlier.backbone.embeddings)
    assert torch.equal(model.evidence.embedding.entities[1:].flip(0), earlier.evidence.embedding.entities)
    assert "held-out facts" in caplog.text
    for split in ("valid", "test"):
        assert kgflat.evaluate(model, split=split)["skipped_facts"] >= 5
    # The five that this graph dropped are remembered too, for any later graph.
    later = replace(grown, valid=[], test=old.train[10:15])
    with pytest.raises(KGFlatError, match="all are training facts"):
        kgflat.evaluate(model, later)
    assert not len(without(later.test, inherit(model, later)[0].train))
    with pytest.raises(KGFlatError, match="would replace the one that it starts from"):
        kgflat.fit(grown, tmp_path / "old", init=tmp_path / "old", overwrite=True, **options)


def test_a_mirror_image_counts_as_seen_only_if_the_new_graph_does_not_show_it(build):
    old = replace(random_graph(), train=[(0, 0, 1, 0), (2, 0, 3, 0)], valid=[], test=[])
    new = replace(old, train=old.train[:1], test=[(1, 0, 0, 0), (3, 0, 2, 0), (4, 0, 5, 0)])
    assert inherit(build(old), new)[0].train.tolist() == [[0, 0, 1, 0], [3, 0, 2, 0]]


def test_undated_facts_stay_undated_as_the_times_spread(build):
    facts = [("a", "r", "b", 2001), ("b", "r", "c", 2009), ("c", "r", "a", None), ("a", "r", "d", None)]
    earlier, grown = build(kgflat.load_graph(facts)), kgflat.load_graph([*facts, ("d", "r", "a", 2020)])
    assert inherit(earlier, grown)[1]["dropped_facts"] == []
    # 1992 was the earlier graph's tick for undated facts, and is no time that it learned.
    dated = kgflat.load_graph([*facts[:2], ("c", "r", "d", 2005)])
    graph, record = inherit(earlier, replace(dated, test=dated.encode([("c", "r", "a", 1992)])))
    assert len(graph.train) == 3
    later = build(graph)
    later.provenance["init"] = record
    held_out = replace(grown, train=grown.train[[0, 1, 4]], test=grown.train[2:3])
    assert inherit(later, held_out)[0].facts("train")[3:] == [("c", "r", "a", "")]


def test_a_model_that_cannot_be_started_from_is_refused(build, build_masked, untied_backbone):
    earlier, graph = build(), random_graph()
    with pytest.raises(KGFlatError, match="a masked model cannot start from a seq2seq model"):
        transfer(earlier, build_masked())
    with pytest.raises(KGFlatError, match="another backbone"):
        transfer(earlier, build(backbone=untied_backbone))
    with pytest.raises(KGFlatError, match="has no times"):
        inherit(earlier, random_graph(temporal=True))
    with pytest.raises(KGFlatError, match="in common"):
        inherit(earlier, replace(graph, entities=tuple(f"other {name}" for name in graph.entities)))
