import datetime

import polars as pl
import pytest

from kgflat.errors import KGFlatError
from kgflat.graph import load_graph

FACTS = [("b", "knows", "a"), ("a", "knows", "c"), ("b", "knows", "a")]
TRAIN = "b\tknows\ta\na\tknows\tc\nb\tknows\ta\n"
KG_BERT = {
    "train.tsv": TRAIN,
    "dev.tsv": "c\tlikes\ta\n",
    "entities.txt": "c\nb\na\nalone\n",
    "relations.txt": "likes\nknows\n",
    "entity2text.txt": "a\tAda\nb\t Bob \nc\t\n",
    "entity2textlong.txt": 'a\t"Countess\u2028of Lovelace\n',
    "relation2text.txt": "knows\tknows of\n",
}
KG_S2S = {
    "train2id.txt": "3\n1 2 1\n2 0 1\n1 2 1\n",
    "valid2id.txt": "1\n0 2 0\n",
    "test2id.txt": "0\n",
    "entity2id.txt": "4\na\t2\nc\t0\nb\t1\nalone\t3\n",
    "relation2id.txt": "2\nlikes\t0\nknows\t1\n",
    "entityid2name.txt": "3\n2\tAda\n1\t Bob \n0\t \n",
    "entityid2description.txt": '1\n2\t"Countess\u2028of Lovelace\n',
    "relationid2name.txt": "1\n1\tknows of\n",
}
WAYS_OF_SAVING = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n\t \n"),
    "trailing tabs": lambda text: text.replace("\n", "\t\t\n"),
    "no last newline": lambda text: text.removesuffix("\n"),
}


@pytest.mark.parametrize("saved", WAYS_OF_SAVING.values(), ids=WAYS_OF_SAVING)
@pytest.mark.parametrize("files", [KG_BERT, KG_S2S], ids=["KG-BERT", "KG-S2S"])
def test_both_layouts_give_the_same_graph(make_folder, caplog, files, saved):
    graph = load_graph(make_folder({file: saved(text) for file, text in files.items()}))
    assert graph.entities == ("c", "b", "a", "alone")
    assert graph.entity_names == ("c", "Bob", "Ada", "alone")
    assert graph.entity_descriptions == ("", "", '"Countess\u2028of Lovelace', "")
    assert (graph.relations, graph.relation_names) == (("likes", "knows"), ("likes", "knows of"))
    assert graph.facts("train") == FACTS
    assert graph.facts("valid") == [("c", "likes", "a")]
    assert graph.test.shape == (0, 4)
    assert (graph.name, graph.timeline, graph.directions) == ("graph", None, ("tail", "head"))
    assert all("duplicates" in line or "training lacks" in line for line in caplog.messages)


def test_kgs2s_times(make_folder):
    graph = load_graph(make_folder(KG_S2S | {"train2id.txt": "1\n1 2 1 May-13\n", "valid2id.txt": "0\n"}))
    assert graph.facts("train") == [("b", "knows", "a", "May-13")]


def test_numbering_ignores_row_order_and_splits(make_folder):
    one = load_graph(make_folder({"train.txt": "z\tr\tb\n", "test.txt": "a\tq\tz\n"}, "one"))
    other = load_graph(make_folder({"train.tsv": "a\tq\tz\n", "valid.tsv": "z\tr\tb\n"}, "other"))
    assert one.entities == other.entities == ("a", "b", "z")
    assert one.train.tolist() == other.valid.tolist() == [[2, 1, 1, 0]]


def test_ids_stay_text(make_folder):
    facts = [("007", "NA", "7"), ("null", "1e5", "nan"), ('"quoted', "#r", 'say "hi"'), ("None", "r", "a,b")]
    folder = make_folder({"facts.tsv": "\n".join(map("\t".join, facts))})
    for source in (folder / "facts.tsv", facts, iter(facts), pl.DataFrame(facts, orient="row")):
        graph = load_graph(source)
        assert graph.facts("train") == facts
        assert graph.facts("valid") == graph.facts("test") == []
    assert load_graph(graph) is graph


@pytest.mark.parametrize(
    "text",
    [
        "head\trelation\ttail\na\tr\tb\n",
        "Subject\tPredicate\tObject\na\tr\tb\n",
        "head_id\ttail_id\trelation_type\na\tb\tr\n",
        "entity1\tentity2\trelation\na\tb\tr\n",
        "s\tp\to\na\tr\tb\n",
        "a \t r\tb\t\t\n",
    ],
)
def test_headers_and_padding_are_not_data(make_folder, text):
    assert load_graph(make_folder({"train.tsv": text})).facts("train") == [("a", "r", "b")]


@pytest.mark.parametrize("text", ["s r t", "e1 r e2", "e1 r e2, e2 r e3", "a r b, e1 p e2", "a r b, h r t"])
def test_a_toy_graphs_ids_are_not_a_header(text):
    facts = [tuple(fact.split()) for fact in text.split(", ")]
    assert load_graph(facts).facts("train") == facts


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ({"train.tsv": TRAIN, "entity2text.txt": "a\tAda\nzz\tZed\n"}, "line 2: 'zz' is not in any fact"),
        ({"train.tsv": TRAIN, "entity2text.txt": "\n"}, "entity2text.txt holds no texts"),
        ({"train.tsv": TRAIN}, "only training facts; to hold some out, set the reading option `split`"),
        ({"train.tsv": TRAIN}, "1 facts repeat an earlier one"),
        ({"train.tsv": TRAIN, "test.tsv": "a\tknows\tc\n"}, "1 test facts are also in training"),
        ({"train.tsv": TRAIN, "test.tsv": "a\tknows\tnew\n"}, "1 test facts have an entity or a relation"),
        ({"train.tsv": TRAIN + "a\tKnows\tb\n"}, "'Knows' and 'knows' look alike"),
        ({"train.tsv": "My facts\n\n" + TRAIN}, "line 1: skipped the title 'My facts'"),
        ({"train.tsv": "head\trelation\ttail\tweight\na\tr\tb\t3\n"}, "ignored the extra columns 'weight'"),
        ({"train.tsv": "a\tr\tb\t2014-05-13T10:30:00Z\n"}, "line 1: times of day are dropped"),
        ({"train.tsv": "a\tr\tb\t2014\nb\tr\ta\t\n"}, "line 2: no time is given"),
        ({"train.tsv": "h\tr\tt\ttime\na\tr\tb\t41762\n"}, "if a spreadsheet made them of dates"),
    ],
)
def test_doubtful_input_is_not_read_silently(make_folder, caplog, files, warning):
    load_graph(make_folder(files))
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "holds no graph"),
        ({"train.tsv": "\n", "test.tsv": TRAIN}, "no training facts"),
        ({"train.tsv": "head\trelation\ttail\n"}, "no training facts"),
        ({"train.tsv": "a\tr\tb\n\na\tr\n"}, "train.tsv, line 3: expected 3 columns"),
        ({"train.tsv": "New York,United States\n"}, "line 1: expected 3 columns, but found 2"),
        ({"train.tsv": "head\trelation\ttime\na\tr\t2014\n"}, "line 1: 'head', 'relation', 'time' look like"),
        ({"train.tsv": "a\t\tb\n"}, "line 1: the relation is missing"),
        ({"train.tsv": "a\tr\tb\t2014\na\tr\tb\t2014-05-13\n"}, "line 2: '2014-05-13' is not a time"),
        ({"train.tsv": "head\trelation\ttail\na\tr\tb\n" * 2}, "line 3: the header is repeated"),
        ({"train.tsv": TRAIN, "test.tsv": "a\tr\tb\t2014\n"}, "test.tsv, line 1: found 4 columns"),
        ({"train.tsv": "a\tr\tb\nZürich\tr\tb\n".encode("cp1252")}, "line 2: this is not UTF-8"),
        ({"train.tsv": TRAIN.encode("utf-16-le")}, "save the file as UTF-8"),
        ({"train.tsv": TRAIN, "dev.tsv": TRAIN, "valid.txt": TRAIN}, "both dev.tsv and valid.txt"),
        ({"train.tsv": TRAIN, "test.xlsx": "PK"}, "test.xlsx: save it as TSV, CSV"),
        (KG_BERT | {"dev.tsv": "a\tknows\tzz\n"}, "dev.tsv, line 1: 'zz' is not listed in entities.txt"),
        (KG_BERT | {"entity2text.txt": "a\tAda\na\tAnn\n"}, "line 2: 'a' is already on line 1"),
        (KG_BERT | {"entity2text.txt": "a Ada\n"}, "entity2text.txt, line 1: expected 2"),
        (KG_S2S | {"train2id.txt": "2\n0 1 0\n"}, "train2id.txt, line 1: the row count is 2, but 1 rows"),
        (KG_S2S | {"train2id.txt": "0 1 0\n"}, "line 1: expected the file's row count"),
        (KG_S2S | {"train2id.txt": "1\n0 4 0\n"}, "line 2: '4' is not among the entity numbers, 0 to 3"),
        (KG_S2S | {"train2id.txt": "1\n0 1 -1\n"}, "line 2: '-1' is not among the relation numbers"),
        (KG_S2S | {"relation2id.txt": "2\nr\t0\nq\t0\n"}, "line 3: '0' is already on line 2"),
        (KG_S2S | {"entityid2name.txt": "1\n9\tx\n"}, "entityid2name.txt, line 2: '9' is not among"),
        ({"train2id.txt": "1\n0 1 0\n"}, "entity2id.txt: No such file"),
    ],
)
def test_a_bad_folder_gets_one_line(make_folder, files, message):
    with pytest.raises(KGFlatError) as caught:
        load_graph(make_folder(files))
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)


def test_frame_columns_are_taken_by_name():
    frame = pl.DataFrame({"date": [datetime.date(2020, 2, 29)], "tail": [2], "head": [1], "relation": ["r"]})
    assert load_graph(frame).facts("train") == [("1", "r", "2", "2020-02-29")]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "no training facts"),
        (["abc"], "row 0: a fact is"),
        ([("a", "r", "b"), ("a", "r")], "row 1: expected 3 columns"),
        ([("a", "r", float("nan"))], "row 0: the tail is missing"),
        ([("a", "r", "b", 1), ("b", "r", "a", -1)], "row 0: .* could be times or scores"),
        ([("a", "r", ["b"])], "row 0: the tail is a list"),
        ([("a", "r", "\ud800")], "not valid Unicode"),
        ({"a": "b"}, "cannot load a graph from dict"),
        (pl.DataFrame({"x": ["a", None], "y": ["r", "r"], "z": ["b", "c"]}), "row 1: the head is missing"),
        (pl.DataFrame({"x": ["a"], "y": ["b"]}), "needs the columns"),
        (pl.DataFrame(schema=["x", "y", "z"]), "no training facts"),
        (None, "cannot load a graph from NoneType"),
        ("WN18R", "no graph 'WN18R'.*WN18RR"),
        ("", "no graph ''"),
    ],
)
def test_a_bad_source_is_refused(source, message):
    with pytest.raises(KGFlatError, match=message):
        load_graph(source)


def test_a_name_wins_over_a_path_and_says_so(make_folder, monkeypatch, caplog):
    monkeypatch.chdir(make_folder({"train.tsv": TRAIN}, "world").parent)
    assert load_graph("./world").facts("train") == FACTS
    assert "Jakarta" in load_graph("world").entities
    assert "write ./world" in caplog.text
