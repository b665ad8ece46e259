"""Input that could be read in two ways is read in the right one, or refused."""

import json

import pandas as pd
import pytest

from kgflat.errors import KGFlatError
from kgflat.graph import load_graph
from kgflat.graph.loading import load_unsplit

FACTS = [(f"e{row % 7}", f"r{row % 3}", "gene" if row == 5 else f"e{row % 11}") for row in range(30)]


def lines(form="{h},{r},{t}", facts=FACTS):
    return "".join(form.format(h=h, r=r, t=t, n=n) + "\n" for n, (h, r, t) in enumerate(facts))


@pytest.fixture
def load(tmp_path):
    def load(text, name="facts.csv", **options):
        (tmp_path / name).write_text(text)
        return load_graph(tmp_path / name, **options)

    return load


@pytest.mark.parametrize(
    ("header", "form", "columns"),
    [
        ("head,relation,target,source", "{h},{r},{t},wiki", "1,2,3"),
        ("drug,relation,target,source", "{h},{r},{t},wiki", "1,2,3"),
        ("source,drug,relation,target", "wiki,{h},{r},{t}", "2,3,4"),
        ("person,relation,firm,from,to", "{h},{r},{t},2001,2004", "1,2,3"),
        ("subject,verb,object,type", "{h},{r},{t},manual", "1,2,3"),
        ("subject,link,object,label", "{h},{r},{t},1", "1,2,3"),
        ("Source,Target,Type,Id,Label,Weight", "{h},{t},Directed,{n},{r},1", "Source,Label,Target"),
        ("edge_id,source,target,type", "{n},{h},{t},{r}", "source,type,target"),
    ],
)
def test_an_extra_column_never_replaces_a_part_of_the_fact(load, header, form, columns):
    with pytest.raises(KGFlatError, match=r"both .* could be the .*`columns`"):
        load(f"{header}\n{lines(form)}")
    assert load(f"{header}\n{lines(form)}", columns=columns).facts("train") == FACTS


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("head,relation,tail,source,type", "{h},{r},{t},wiki,manual"),
        ("source,relation,target,subject", "{h},{r},{t},maths"),
        ("id,source,source_type,target,type,weight,evidence", "{n},{h},x,{t},{r},1,wiki"),
        (":START_ID,:END_ID,:TYPE", "{h},{t},{r}"),
    ],
)
def test_plainly_extra_columns_need_no_option(load, header, form):
    assert load(f"{header}\n{lines(form)}").facts("train") == FACTS


@pytest.mark.parametrize(
    ("first", "form", "options"),
    [
        ("0,1,2,3", "{h},{r},{t},0.5", {}),
        ("0,1,2,3", "{h},{r},{t},{n}", {}),
        (",0,1,2", "{n},{h},{r},{t}", {}),
        (",0,1,2", "{n},{h},{r},{t}", {"columns": "2,3,4"}),
        ("drug,effect,gene", "{h},{r},{t}", {}),
        ("drug,does,gene", "{h},{r},{t}", {}),
        ("gene,binds,gene", "{h},{r},{t}", {}),
        ("drug,r0,gene", "{h},{r},{t}", {}),
        ("drug,effect,gene,2024_score", "{h},{r},{t},0.5", {"columns": "1,2,3"}),
        ("My graph,version 2,2024", "{h},{r},{t}", {}),
    ],
)
def test_a_header_or_a_title_never_becomes_a_fact(load, first, form, options):
    with pytest.raises(KGFlatError, match=r"line 1: .*`header` to 1"):
        load(f"{first}\n{lines(form)}", **options)
    assert (
        load(f"{first}\n{lines(form)}", columns="2,3,4" if first[0] == "," else "1,2,3", header=1).facts(
            "train"
        )
        == FACTS
    )


PEOPLE = [(first + "a", "knows", second + "o") for first in "BCDFG" for second in "HJKLM"]


@pytest.mark.parametrize(
    "header",
    [
        *("person,knows,person", "Wizard,knows,Wizard", "人,knows,人", "Wizard1,knows,Wizard2"),
        *("Person_A,knows,Person_B", "Source,knows,Target", "Subject,knows,Object", "Author,knows,Actors"),
        *("wizard,knows,witch", "user_id,knows,friend_id", "wizard,knows,Person"),
    ],
)
def test_a_header_whose_middle_is_a_relation_never_becomes_a_fact(load, header):
    text = f"{header}\n{lines(facts=PEOPLE)}"
    with pytest.raises(KGFlatError, match=r"line 1: .*names of columns.*`header` to 1"):
        load(text)
    assert load(text, header=1).facts("train") == PEOPLE
    assert load(text, header=0).facts("train") == [tuple(header.split(",")), *PEOPLE]


@pytest.mark.parametrize(
    ("first", "rest"),
    [
        ("Xavier,knows,Yolanda", PEOPLE),
        ("Xavier,knows,Yolanda", PEOPLE[:2]),
        ("bell hooks,knows,Yolanda", PEOPLE),
        ("Student,knows,Ba", PEOPLE),
        ("Baa,knows,Baa", [*PEOPLE, ("Baa", "knows", "Ho")]),
        ("Xavier,knows,Xavier", [("Ba", "knows", "Ba"), *PEOPLE[:5]]),
        ("e98,r0,e99", FACTS),
        ("e99,r0,e99", FACTS),
        ("user1,knows,user2", [("user3", "knows", "user4")] * 2),
        ("city,is a,place", [("town", "is a", "place"), ("cat", "is a", "animal")]),
    ],
)
def test_a_rare_first_fact_is_a_fact(load, first, rest):
    assert load(f"{first}\n{lines(facts=rest)}").facts("train") == [tuple(first.split(",")), *rest]


def test_each_file_of_a_folder_has_its_header_checked(make_folder):
    header, few = "drug,does,gene\n", lines(facts=FACTS[:2])
    with pytest.raises(KGFlatError, match=r"test\.csv, line 1: .*names of columns"):
        load_graph(make_folder({"train.csv": lines(), "test.csv": header + few}, "test"))
    with pytest.raises(KGFlatError, match=r"test\.csv: .*'e0, r0, e0' its header"):
        load_graph(make_folder({"train.csv": header + lines(), "test.csv": few}, "train"), header=1)
    both = make_folder({"train.csv": header + lines(), "test.csv": header + few}, "both")
    assert load_graph(both, header=1).facts("test") == FACTS[:2]


@pytest.mark.parametrize("numbers", [(87, 95), (1, 4948), (1000, 1000), (16903345, 20140513), (2014, 3992)])
def test_unnamed_numbers_are_times_only_if_they_are_years(load, numbers):
    facts = [("a", "r", "b", str(number)) for number in numbers]
    for read in (
        lambda **how: load_graph(facts, **how),
        lambda **how: load("\n".join(map(",".join, facts)), **how),
    ):
        with pytest.raises(KGFlatError, match="times or scores; set the reading option `columns` to 1,2,3,4"):
            read()
        assert read(columns="1,2,3,4").facts("train") == facts


@pytest.mark.parametrize("times", [(1833, 2014), (19991231, 20140513)])
def test_years_and_days_need_no_name(times):
    facts = [("a", "r", "b", time) for time in times]
    headers = (["a", "b", "c", "when"], ["a", "b", "c", "d"], ["head", "relation", "tail", "when"])
    for source in (facts, *(pd.DataFrame(facts, columns=header) for header in headers)):
        assert load_graph(source).train[:, 3].tolist() == list(times)
    with pytest.raises(KGFlatError, match="`columns`"):
        load_graph(pd.DataFrame(facts, columns=["a", "b", "c", "count"]))


@pytest.mark.parametrize("times", [("2001", "2009"), ("2001-01-10", "2001-01-12")])
def test_no_time_is_the_tick_of_undated_facts(times):
    graph = load_graph([("a", "r", "b", time) for time in (*times, None)])
    near = (
        [str(year) for year in range(1990, 1995)]
        if len(times[0]) == 4
        else [f"2001-01-0{day}" for day in range(5, 10)]
    )
    ticks = [graph.tick(time) for time in near]
    assert ticks[0] < graph.tick(None) < ticks[-1]
    assert graph.tick(None) not in ticks
    assert [graph.timeline.format(tick) for tick in ticks] == near


def test_a_year_of_two_digits_needs_its_century(load):
    text = "a,r,b,1/2/20\na,r,c,13-May-68\na,r,d,\na,r,e,2014-05-13"
    with pytest.raises(KGFlatError, match=r"line 1: '1/2/20'.*`first_year`"):
        load(text, day_first=True)
    times = [fact[3] for fact in load(text, day_first=True, first_year=1950).facts("train")]
    assert times == ["2020-02-01", "1968-05-13", "", "2014-05-13"]


@pytest.mark.parametrize("time", ["", ",2014-05-13"])
def test_two_stray_quotes_join_no_rows(load, time):
    text = f'a,r,"Heroes\nb,r,c{time}\nc,r,12"\n'
    with pytest.raises(KGFlatError, match=r"line 1: .*up to line 3.*`quotes`"):
        load(text)
    assert len(load(text, quotes=False).train) == 3


@pytest.mark.parametrize("option", ["names", "descriptions"])
@pytest.mark.parametrize(
    "text", ['e1,"Heroes\ne2,12"', 'id;text\ne1; "Heroes\n\ne2; 12"', 'e1,"Heroes\nother,Low\nanother,12"']
)
def test_two_stray_quotes_join_no_rows_of_a_side_file(load, tmp_path, option, text):
    (side := tmp_path / "side.csv").write_text(text)
    with pytest.raises(KGFlatError, match=r"side\.csv, line \d: a quote joins.*`quotes`"):
        load(lines(), **{option: side})
    graph = load(lines(), quotes=False, **{option: side})
    assert getattr(graph, f"entity_{option}")[1] == '"Heroes'


@pytest.mark.parametrize("text", ["Capital of\nPeru, on the coast", "Home to\n1,000 people", "Tags\nold,big"])
def test_a_description_of_several_lines_is_no_pair_of_stray_quotes(tmp_path, text):
    (side := tmp_path / "side.csv").write_text(f'Lima,"{text}"\n')
    graph = load_graph([("Lima", "in", "Peru"), ("1", "in", "Peru")], descriptions=side)
    assert graph.entity_descriptions == ("", text, "")


def test_listed_ids_are_unquoted_as_the_facts_are(make_folder):
    folder = make_folder({"train.tsv": '"a"\tr\tb\n', "entities.txt": 'b\n"a"\n'})
    assert load_graph(folder).entities == ("b", "a")
    assert load_graph(folder, quotes=False).entities == ("b", '"a"')


@pytest.mark.parametrize("name", ["facts.ttl", "facts.n3"])
def test_relative_iris(load, name):
    graph = load("@prefix : <#> .\n:Ada :knows <Bob> .", name)
    assert graph.facts("train") == [("file:///#Ada", "file:///#knows", "file:///Bob")]
    assert graph.entity_names == ("Ada", "Bob")


def test_names_from_a_json_object_and_from_columns_beside_the_ids(load, tmp_path):
    text = "head_id,head_name,relation,tail_id,tail_name\nQ1,Ada,r,Q2,Bob\nQ3,,r,Q1,Ada\n"
    assert load(text).entity_names == ("Ada", "Bob", "Q3")
    for names in ({"Q3": "Cy"} | {f"x{n}": "X" for n in range(1001)}, {"id": "Q3", "name": "Cy"}):
        (tmp_path / "names.json").write_text(json.dumps(names, indent=None if "id" in names else 1))
        assert load(text, names=tmp_path / "names.json").entity_names == ("Ada", "Bob", "Cy")


@pytest.mark.parametrize("option", [{"test_share": 0.2}, {"valid_share": 0.2}, {"seed": 1}])
def test_an_option_of_a_split_that_is_not_made_is_refused(option):
    with pytest.raises(KGFlatError, match=f"{next(iter(option))} has no effect.*`split`"):
        load_graph("world", **option)


def test_facts_to_score_are_never_split():
    world = load_graph("world")
    assert load_unsplit(world.facts("train")).facts("train") == world.facts("train")
    assert load_unsplit("world").content_hash == world.content_hash
    lone_first = [("x", "q", "y", "3"), *((*fact, "4") for fact in FACTS)]
    assert load_unsplit(lone_first, has_times=True).facts("train") == lone_first
