import csv
import datetime
import gzip
import io
import itertools
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from kgflat.errors import KGFlatError
from kgflat.graph import inspect_graph, load_graph
from kgflat.graph.limits import LIMITS

HEADER = ("head", "relation", "tail")
FACTS = [
    ("São Paulo", "in", "007"),
    ("007", "NA", "MI6, London"),
    ("null", "in", "1e5"),
    ("1e5", "NA", 'say "hi"; twice'),
    ("null", "in", "null"),
]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def parquet(frame):
    frame.write_parquet(content := io.BytesIO())
    return content.getvalue()


@pytest.fixture
def load(make_folder):
    numbers = itertools.count()

    def load(content, name="facts.csv", **options):
        return load_graph(make_folder({name: content}, str(next(numbers))) / name, **options)

    return load


CSV = table([HEADER, *FACTS])
FILES = {
    "clean.csv": CSV,
    "no header.csv": table(FACTS),
    "raw.tsv": "\n".join(map("\t".join, FACTS)),
    "quoted.tsv": table(FACTS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "semicolons.CSV": table([HEADER, *FACTS], delimiter=";"),
    "bars.txt": table(FACTS, delimiter="|"),
    "spaces.txt": table(FACTS, delimiter=" "),
    "excel.csv": "\ufeffsep=;\r\n" + table(FACTS, delimiter=";").replace("\n", ";;\r\n") + ";;;;\r\n",
    "old mac.csv": CSV.replace("\n", "\r"),
    "accents apart.csv": CSV.replace("ã", "a\u0303"),
    "padded.csv": table([HEADER, *FACTS], quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "titled.csv": "Facts, as exported\n\n,,\n" + CSV.replace("\n", "\n\n"),
    "titled without header.csv": "Facts\n" + table(FACTS),
    "reordered.csv": table([("Object ID", "PREDICATE", "subject_id"), *(fact[::-1] for fact in FACTS)]),
    "extras.csv": table(
        [
            ("", "Head", "head type", "Relation", "label", "Tail", "source", "confidence"),
            *(
                (row, head, "x", relation, "y", tail, "z", 2014)
                for row, (head, relation, tail) in enumerate(FACTS)
            ),
        ]
    ),
    "scores.csv": table([(*fact, score) for fact, score in zip(FACTS, [1, 0.9, "", 1, "0,5"], strict=True)]),
    "objects.jsonl": "\n".join(json.dumps(dict(zip(HEADER, fact, strict=True), more=[1])) for fact in FACTS),
    "arrays.jsonl": "\n\n".join(map(json.dumps, FACTS)).replace('"1e5"', "1e5"),
    "facts.parquet": parquet(pl.DataFrame(FACTS, schema=HEADER, orient="row").with_columns(more=[1])),
}


@pytest.mark.parametrize("name", FILES)
def test_every_way_of_saving_gives_the_same_graph(load, name):
    content = FILES[name] if isinstance(FILES[name], bytes) else FILES[name].encode()
    for graph in (load(content, name), load(gzip.compress(content), f"{name}.gz")):
        assert graph.facts("train") == FACTS
        assert graph.content_hash == load_graph(FACTS).content_hash
        assert graph.name == name.rpartition(".")[0]


def test_python_objects_give_the_same_graph():
    entities, relations = sorted({fact[end] for fact in FACTS for end in (0, 2)})[::-1], ["in", "NA"]
    factory = SimpleNamespace(
        mapped_triples=np.array(
            [(entities.index(h), relations.index(r), entities.index(t)) for h, r, t in FACTS]
        ),
        entity_to_id={entity: number for number, entity in enumerate(entities)},
        relation_to_id={"in": 0, "NA": 1},
    )
    for source in (
        factory,
        pd.DataFrame(FACTS),
        pd.DataFrame([HEADER, *FACTS]),
        pd.DataFrame(FACTS, columns=HEADER, dtype="category").assign(weight=1)[["weight", *HEADER[::-1]]],
        pl.LazyFrame(FACTS, schema=["drug", "effect", "gene"], orient="row"),
        np.array(FACTS),
        [dict(zip(HEADER, fact, strict=True)) for fact in FACTS],
    ):
        assert load_graph(source).facts("train") == FACTS
    core = SimpleNamespace(mapped_triples=np.array([[0, 0, 1]]))
    dataset = load_graph(SimpleNamespace(training=factory, validation=None, testing=core))
    assert (dataset.facts("train"), dataset.facts("test")) == (FACTS, [("0", "0", "1")])


def test_a_folder_mixes_formats(make_folder):
    files = {
        "Train.csv.gz": gzip.compress(CSV.encode()),
        "valid.parquet": FILES["facts.parquet"],
        "test.jsonl": FILES["objects.jsonl"],
        "entity2text.csv": "007,Bond\n",
    }
    graph = load_graph(make_folder(files))
    assert graph.facts("train") == graph.facts("valid") == graph.facts("test") == FACTS
    assert graph.entity_names[0] == "Bond"


def test_an_openke_folder(make_folder):
    files = {
        "entity2id.txt": "2\n/m/01 1\n/m/02 0\n",
        "relation2id.txt": "1\n/film/film/genre\t0\n",
        "train2id.txt": "1\n1\t0  0\n",
        "entity2text.txt": "/m/01\tAlien\n",
    }
    graph = load_graph(make_folder(files))
    assert graph.facts("train") == [("/m/01", "/film/film/genre", "/m/02")]
    assert (graph.entity_names, graph.relation_names) == (("m 02", "Alien"), ("film film genre",))


@pytest.mark.parametrize("separator", ",\t")
def test_quotes_hold_separators_and_line_breaks_and_lines_keep_their_numbers(load, separator):
    facts = [("a", "r", "two\n\nlines"), (f"x{separator}y", "r", '"a"'), ("a", "r", "b")]
    text = table([HEADER, *facts], delimiter=separator)
    assert load(text).facts("train") == facts
    with pytest.raises(KGFlatError, match="line 7: the head is missing"):
        load(text + separator.join(["", "r", "b"]))


def test_stray_quotes_in_a_tsv_file_swallow_no_row(load):
    facts = [("a", "r", '"open'), ("a", "r", 'close"'), ('"Weird Al" Yankovic', "r", "a")]
    assert load("\n".join(map("\t".join, facts))).facts("train") == facts


@pytest.mark.parametrize(
    ("text", "message", "options", "first"),
    [
        ("drug,effect,gene\na,r,b\nb,r,c", "line 1: .* names of columns.*`header`", {"header": 1}, "a r b"),
        ("drug,effect,gene\na,r,b\nb,r,c", "line 1", {"header": 0}, "drug effect gene"),
        ("gene,drug,effect\nb,a,r\nc,a,r", "line 1", {"columns": "Drug, effect, gene"}, "a r b"),
        ("0,1,2\na,r,b\nb,r,c", "line 1", {"header": 1}, "a r b"),
        ("head,relation,value\na,r,b", "line 1: .* names of columns", {"header": 1}, "a r b"),
        ("x,q,y\nhead,relation,tail\na,r,b", "line 2: .*`header` to 2", {"header": 2}, "a r b"),
        ("head,head,relation,tail\nx,a,r,b", "could be the head.*`columns`", {"columns": [2, 3, 4]}, "a r b"),
        ("a,r,b,93\nb,r,c,7", "line 1: .*times or scores.*`columns`", {"columns": "1,2,3"}, "a r b"),
        ("a,r,b,93\nb,r,c,7", "line 1", {"columns": "1,2,3,4"}, "a r b 93"),
        ("1,a,r,b\n2,b,r,c", "line 1: 'b' in column 4.*`columns`", {"columns": "2,3,4"}, "a r b"),
        ("a;r;b,c,d", "line 1: both .*`separator`", {"separator": ";"}, "a r b,c,d"),
        ('a,r,b\nb,r,c\n"a,r,b', "line 3: a quoted cell.*`quotes`", {"quotes": False}, "a r b"),
        ("a,r,b,01/02/2024", "line 1: '01/02/2024'.*`day_first`", {"day_first": True}, "a r b 2024-02-01"),
        ("a,r,b,01/02/2024", "line 1", {"day_first": False}, "a r b 2024-01-02"),
        (
            "".join(f"e{n},e{n + 1},r\n" for n in range(30)),
            "`columns` to 1,3,2",
            {"columns": "1,3,2"},
            "e0 r e1",
        ),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(load, text, message, options, first):
    with pytest.raises(KGFlatError, match=message):
        load(text)
    assert load(text, **options).facts("train")[0] == tuple(first.split())


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("a,r,b\nb,r,c\nParis, France,size,2100000", "f.csv", "line 3: expected 3 columns, but found more"),
        ("a,r,b\n" * 300 + "a,r,b,c,d", "f.csv", "line 301: this row has more cells"),
        ("h,r,t,score\na,r,b,1\na,b,1", "f.csv", "line 3: expected 4 columns, but found fewer"),
        ("a,r,b,2014-05-13\na,r,2014-05-13", "f.csv", "line 2: expected 4 columns"),
        ("h,r,t,time\na,r,b,0.93", "f.csv", "line 2: '0.93' is not a time"),
        ("a,r,b,13/01/2024\na,r,b,01/14/2024", "f.csv", "line 2: .* with the day first"),
        ("a,r,b,2014-05-13\na,r,b,May 2014", "f.csv", "line 2: 'May 2014' is not a time"),
        ("a,r,b,13/05/14", "f.csv", "four-digit year"),
        ("a,r,b,2014-02-30", "f.csv", "line 1: '2014-02-30' is not a time"),
        ("a,r,b,2014-13-01", "f.csv", "line 1: '2014-13-01' is not a time"),
        ('{"h": "a", "r": "r", "t": "b"}\n{"h": ', "f.jsonl", "line 2: expected one JSON object"),
        ('{"h": "a", "r": "r", "t": "b"}\n{"h": "a", "r": "r"}', "f.jsonl", "line 2: the tail is missing"),
        ('[{"h": "a", "r": "r", "t": "b"}]', "f.json", "an array of records"),
        ("<a> <b> <c> .\n<a> <b> .", "f.nt", "line 2: not N-Triples"),
        ("a,r,b", "f.parquet", "as Parquet"),
        ("a,r,b", "f.csv.gz", "cannot read .*Not a gzipped file"),
        (gzip.compress(CSV.encode())[:-9], "f.csv.gz", "cannot read .*ended"),
        ("a,r," + "b" * 10_001, "f.csv", "line 1: past the limit of 10,000 characters in an id"),
        ("a,r,b\n" + "b" * 4_000_001, "f.csv", "line 2: past the limit of 4,000,000 characters in a line"),
        ("a," * 1001, "f.csv", "past the limit of 1,000 columns"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_gets_one_line(load, content, name, message):
    with pytest.raises(KGFlatError, match=message) as caught:
        load(content, name)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("limit", ["rows", "facts", "entities", "relations", "characters in a file"])
@pytest.mark.parametrize("name", ["clean.csv", "facts.parquet"])
def test_a_graph_past_a_limit_is_refused(load, monkeypatch, limit, name):
    monkeypatch.setitem(LIMITS, limit, 1)
    with pytest.raises(KGFlatError, match=f"past the limit of 1 {limit}"):
        load(FILES[name], name)


@pytest.mark.parametrize(
    "options",
    [
        *({"colums": "1,2,3"}, {"columns": "1,2"}, {"split": "random"}, {"test_share": 0.96}, {"seed": -1}),
        *({"columns": 3}, {"header": "1"}, {"header": True}, {"day_first": "false"}, {"test_share": "0.1"}),
        *({"quotes": None}, {"names": 1}, {"first_year": 50}),
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(KGFlatError, match=next(iter(options))):
        load_graph(FACTS, **options)


@pytest.mark.parametrize(
    "spelling",
    ["%d/%m/%Y", "%m/%d/%Y 0:00", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%Y-%m-%dT23:30:00-05:00"],
)
def test_dates_in_any_spelling(load, spelling):
    days = [datetime.date(2014, 5, 3), datetime.date(1999, 11, 23)]
    graph = load(table(("a", "r", "b", day.strftime(spelling)) for day in days))
    assert [fact[3] for fact in graph.facts("train")] == ["2014-05-03", "1999-11-23"]


def test_missing_dates(load):
    facts = [("a", "r", "b", ""), ("a", "r", "c", "2014"), ("b", "r", "c", "")]
    frame = pd.DataFrame([("a", "r", "b", None), ("a", "r", "c", 2014), ("b", "r", "c", None)])
    text = frame.to_csv(index=False, header=[*HEADER, "year"])
    for graph in (load(text), load("a,r,b\na,r,c,2014\nb,r,c,NA"), load_graph(frame)):
        assert graph.facts("train") == facts
        assert graph.encode(facts).tolist() == graph.train.tolist()
        assert graph.tick(None) == graph.train[0, 3]
        assert inspect_graph(graph)["times"] == {"distinct": 1, "first": "2014", "last": "2014", "undated": 2}
    assert load("head,relation,tail,date\na,r,b,").timeline is None


TURTLE = """@prefix x: <http://x.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
x:Q1 x:P1 x:New_York ; rdfs:label "Wien"@de, "Vienna"@en-GB, "Vindobona" ; rdfs:comment "Une ville"@fr ;
    x:size 1900000 ; x:mayor [ x:P1 x:Q1 ] .
x:P1 rdfs:label "twin of"@en . x:unused rdfs:label "Unused" .
"""


def test_rdf(load, caplog):
    graph = load(TURTLE, "f.ttl")
    assert graph.facts("train") == [("http://x.org/Q1", "http://x.org/P1", "http://x.org/New_York")]
    assert (graph.entity_names, graph.relation_names) == (("New York", "Vienna"), ("twin of",))
    assert graph.entity_descriptions == ("", "Une ville")
    assert "skipped 1 statements whose value is a literal" in caplog.text
    assert "skipped 2 statements with a blank node" in caplog.text
    names = [load(TURTLE, "f.ttl", language=language).entity_names[1] for language in ("DE", "it")]
    assert names == ["Wien", "Vindobona"]
    triples = gzip.compress("\ufeff<http://x.org/a> <http://x.org/b> <http://x.org/c> .\r\n".encode())
    assert load(triples, "f.nt.gz").entity_names == ("a", "c")


def test_side_files_may_miss_ids_or_hold_others(make_folder, caplog):
    long = "A spy,\n" * 30_000 + "in films"
    files = {
        "names.csv": table([("Description", "ID", "Label"), (long, "007", "Bond"), ("", "7", "Seven")]),
        "descriptions.jsonl": '{"id": 1e5, "text": "A lot"}',
        "relations.tsv": "NA\tknows, well\nNA\tknows, well\n",
        "too long.tsv": "007\t" + "x" * 1_000_001,
    }
    names, descriptions, relation_names, too_long = map(make_folder(files).joinpath, files)
    graph = load_graph(FACTS, names=names, descriptions=descriptions, relation_names=relation_names)
    assert graph.entity_names[:2] == ("Bond", "1e5")
    assert graph.entity_descriptions[:3] == (long, "A lot", "")
    assert graph.relation_names == ("knows, well", "in")
    assert "'7' is not in any fact" in caplog.text
    with pytest.raises(KGFlatError, match="line 1: past the limit of 1,000,000 characters in a description"):
        load_graph(FACTS, descriptions=too_long)


def test_ids_give_readable_names():
    names = {
        "http://dbpedia.org/resource/S%C3%A3o_Paulo": "São Paulo",
        "<http://www.w3.org/2000/01/rdf-schema#subClassOf>": "sub class of",
        "https://x.org/person/17/": "person 17",
        "urn:isbn:0451450523": "isbn 0451450523",
        "dbo:birthPlace": "birth place",
        "_member_of": "member of",
        "Ronald_McDonald": "Ronald McDonald",
        "HTTPServerError": "HTTP Server Error",
        "ÉcoleNormale": "École Normale",
        "/people/person/spouse./people/marriage/type": "people person spouse people marriage type",
    }
    opaque = ["Q42", "GO:0008150", "x7GqTe", "iPhone", "McCoy", "AC/DC", "_", "100%", "a_b c", "北京"]
    names |= {id_: id_ for id_ in opaque}
    graph = load_graph([(id_, id_, id_) for id_ in names], header=0)
    assert dict(zip(graph.entities, graph.entity_names, strict=True)) == names
    assert graph.relation_names == graph.entity_names
