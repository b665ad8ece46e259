"""Every entity is distinct, as an answer and as an input, and users' text stays text."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from oracles import PAPER, all_scores, code_of
from tiny import random_graph

from kgflat.text import Wording

AWKWARD = [
    *["red fox", "red fox", "red fox", "red", "red fox owl", "Red fox", "red  fox"],
    *["東京", "北京", "Αθήνα", "ñ", "í", "😀", "\u200b", "{}", "^~", "<", "<0x41>", "A"],
    *["</s>", "<pad>", "<unk>", "<extra_id_0>", "red <extra_id_1>", "＜/s＞", "a | b", "|", "a", "red [fox]"],
    *["owl " * 100 + "red", "owl " * 100 + "blue"],
]


@pytest.fixture
def awkward_graph():
    graph = random_graph(entities=len(AWKWARD))
    descriptions = ("", "", "", "fox", *AWKWARD[:3:-1])
    return replace(
        graph, entity_names=tuple(AWKWARD), entity_descriptions=descriptions, relation_names=("a | b", "", "")
    )


@pytest.mark.parametrize("settings", [{"evidence": False}, PAPER, PAPER | {"soft_prompts": False}])
def test_awkward_names_stay_distinct(build, awkward_graph, settings):
    predictor = build(awkward_graph, **settings)
    assert len({tuple(code_of(predictor.trie, entity)) for entity in range(len(AWKWARD))}) == len(AWKWARD)
    queries = np.array([(entity, relation, 0) for entity in range(len(AWKWARD)) for relation in range(6)])
    assert len({tuple(predictor.layout(query[None]).ids.tolist()) for query in queries}) == len(queries)
    assert len(all_scores(predictor, queries[:1]).unique()) == len(AWKWARD)
    found = predictor.predict(head="e0", relation="r0", k=100)
    assert sorted(prediction.entity for prediction in found) == sorted(awkward_graph.entities)


def test_no_text_yields_a_control_token_or_is_lost(build):
    tokenizer = build().tokenizer
    control = {0, 2, tokenizer.end_of_input, tokenizer.blank, tokenizer.end_of_answer, tokenizer.separator}
    texts = [text for text in dict.fromkeys(AWKWARD) if text != "red  fox"]
    encoded = tokenizer.encode(texts, 200)
    assert not control & {token for tokens in encoded for token in tokens}
    assert len(set(map(tuple, encoded))) == len(texts)


def test_hundreds_of_entities_may_share_one_name(build):
    graph = random_graph(entities=600)
    predictor = build(replace(graph, entity_names=("owl",) * 600, entity_descriptions=("",) * 600))
    scores = all_scores(predictor, np.array([(0, 0, 0)]))
    torch.testing.assert_close(scores.exp().sum(), torch.tensor(1.0))


def test_inputs_and_targets_are_laid_out_as_in_the_paper(build):
    graph = random_graph(temporal=True)
    graph = replace(
        graph,
        entity_names=("new bay", *graph.entity_names[1:]),
        entity_descriptions=("old city of blue owl", *graph.entity_descriptions[1:]),
        relation_names=("red", "capital of", "owl"),
    )
    predictor = build(graph, **PAPER, description_tokens=3, target_description_tokens=2)
    pieces = predictor.tokenizer._tokenizer.id_to_token

    def text(ids):
        spelled = "".join(f"▁P{-1 - token}" if token < 0 else pieces(token) for token in ids)
        return spelled.replace(" reserved ", "").replace("▁", " ").strip()

    tail, head = (predictor.layout(np.array([(0, directed, 2001)])).ids.tolist() for directed in (2, 3))
    assert text(tail) == "P4 new bay [ old city of] P5 | P6 capital of P7 |<extra_id_0> | 2001</s>"
    assert text(head) == "<extra_id_0> | P6 capital of P7 | P4 new bay [ old city of] P5 | 2001</s>"
    assert text(code_of(predictor.trie, 0)) == "<extra_id_0> new bay [ old city]<extra_id_1>"


@pytest.mark.parametrize(("facts", "tokens"), [(200, 20), (600, 0)])
def test_descriptions_are_read_by_default_only_on_a_sparse_graph(build, facts, tokens):
    assert build(random_graph(facts=facts), description_tokens=None).config.description_tokens == tokens


def test_a_chinese_character_is_one_token_unless_the_run_was_trained_on_bytes(build, tmp_path):
    graph = random_graph()
    assert build(graph).config.stand_in_words is False
    names = tuple(chr(0x4E00 + index) + "京" for index in range(40))
    graph = replace(graph, entity_names=names, entity_descriptions=("北 red 東京都" * 10**5, *[""] * 39))
    model = build(graph)
    assert model.layout.lengths[1] == 2
    assert model.wordings([0]) == [("一京", "北 red 東京")]

    build(graph, stand_in_words=False).save(tmp_path)
    settings = json.loads((tmp_path / "model" / "seq2seq.json").read_text())
    del settings["config"]["stand_in_words"], settings["config"]["search"]["node_budget"]
    (tmp_path / "model" / "seq2seq.json").write_text(json.dumps(settings))
    earlier = type(model).read(tmp_path / "model", graph)
    assert len(earlier.input_vectors([Wording("一京")])[0]) == earlier.layout.lengths[1] == 7
