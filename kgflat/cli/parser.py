"""The options of every command but `fit`, which is a LightningCLI and parses its own."""

import argparse
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, NoReturn

from kgflat.errors import KGFlatError
from kgflat.precision import PRECISIONS


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise KGFlatError(f"{message} (see {self.prog} --help)")


class Commands:
    """A program's parser, whose complaints are `KGFlatError`s."""

    def __init__(self, program: str, purpose: str) -> None:
        self.parser: argparse.ArgumentParser = _Parser(prog=program, description=purpose)
        self.parser.add_argument("--version", action="version", version=version("kgflat"))
        self._commands: Any = self.parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(self, name: str, summary: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        return self._commands.add_parser(
            name, help=summary, description=summary, parents=parents, allow_abbrev=False
        )


def printing_options() -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(add_help=False)
    options.add_argument("--json", action="store_true", help="print JSON")
    return options


def build_parser() -> argparse.ArgumentParser:
    commands = Commands("kgflat", "Knowledge-graph completion by generating the answer's name.")
    command, printing = commands.add, printing_options()
    inspect = command("inspect", "Show a graph's sizes, cardinalities, shared names and overlaps.", printing)
    inspect.add_argument("graph", help="a benchmark's name, world, a folder, a file or a run")
    _add_reading_options(inspect, *_READING_OPTIONS)
    download = command("download", "Fetch benchmarks into KGFLAT_DATA ahead of use.")
    download.add_argument("benchmarks", nargs="*", metavar="NAME", help="by default all six")
    command("fit", "Train a model on a graph, and save it as a run.")

    answering, ranking = _answering_options(), _ranking_options()
    command("validate", "Rank the validation facts.", answering, ranking, printing)
    command("test", "Rank the test facts.", answering, ranking, printing)
    summary = "Find the head, relation or tail that a query lacks; given all three, score that fact."
    predict = command("predict", summary, answering, writing := _writing_options(), printing)
    predict.add_argument("--head", help="an entity's id or name")
    predict.add_argument("--relation", help="a relation's id or name")
    predict.add_argument("--tail", help="an entity's id or name")
    predict.add_argument("--time", help="required on a temporal graph")
    predict.add_argument("-k", type=int, default=10, help="how many answers (default: 10)")
    predict.add_argument(
        "--exclude-known", action="store_true", help="leave out answers that training facts give"
    )
    predict.add_argument(
        "--queries", metavar="FILE", help="a table with columns head, relation, tail and time"
    )
    _add_reading_options(predict, "separator", "quotes", "day_first", "first_year")
    summary = "List the likeliest facts that the graph lacks."
    command("suggest", summary, _network_options(), _suggesting_options(), writing, printing)
    summary = "Write a run's curves, results, worst errors and edits as one HTML file."
    command("report", summary, _run_options(), _reporting_options())
    summary = "Run the trials of a YAML file that crosses graphs, methods, settings and seeds."
    command("sweep", summary, _sweeping_options(), printing)
    return commands.parser


def _true_or_false(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"write true or false, not {text!r}")
    return text.lower() == "true"


# For each field of `ReadOptions`: its type, its placeholder and its help.
_READING_OPTIONS: dict[str, tuple[Callable[[str], object], str, str]] = {
    "columns": (str, "H,R,T", "the names or numbers of head, relation, tail and any time"),
    "separator": (str, "CHARACTER", "between cells; or tab, or space"),
    "header": (int, "LINE", "that names the columns, or 0 if none does"),
    "quotes": (_true_or_false, "true|false", "whether double quotes enclose cells (default: true)"),
    "day_first": (_true_or_false, "true|false", "whether 01/02/2024 is in February"),
    "first_year": (int, "YEAR", "the earliest that a year of two digits can mean"),
    "language": (str, "CODE", "of the RDF labels and comments to prefer (default: en)"),
    "names": (str, "FILE", "of entity ids and names"),
    "descriptions": (str, "FILE", "of entity ids and descriptions"),
    "relation_names": (str, "FILE", "of relation ids and names"),
    "split": (str, "hash|unordered|time|none", "default: the graph's own splits, or else hash"),
    "valid_share": (float, "SHARE", "of facts to hold out for validation (default: 0.05)"),
    "test_share": (float, "SHARE", "of facts to hold out for testing (default: 0.05)"),
    "seed": (int, "N", "of the split by hash (default: 0)"),
}


def _add_reading_options(parser: argparse.ArgumentParser, *names: str) -> None:
    group = parser.add_argument_group("reading options", "An ordinary file needs none of these.")
    for name in names:
        kind, placeholder, about = _READING_OPTIONS[name]
        # Messages spell an option as Python does.
        spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        group.add_argument(*spellings, type=kind, metavar=placeholder, help=about, default=argparse.SUPPRESS)


def _sweeping_options() -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(add_help=False)
    options.add_argument("file", help="the sweep file")
    options.add_argument("--out", help="the sweep's folder (default: the file's name, under runs/sweeps)")
    options.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    options.add_argument(
        "--shard", type=_shard, default=(1, 1), metavar="I/N", help="run the I-th of N shares, from 1"
    )
    options.add_argument("--dry-run", action="store_true", help="list the trials, and run none")
    options.add_argument(
        "--wandb", action=argparse.BooleanOptionalAction, help="log to W&B (default: as the file says)"
    )
    part = options.add_argument_group("a part", "A setting is fixed as in --fit.model.dropout=0.1.")
    part.add_argument("--graph", help="only this graph of the file")
    part.add_argument("--method", help="only this method of the file")
    part.add_argument("--seed", type=int, help="only this seed")
    return options


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise argparse.ArgumentTypeError(f"write I/N with I from 1 to N, such as 1/4, not {text!r}")
    return int(index), int(count)


def _writing_options() -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(add_help=False)
    options.add_argument("--out", metavar="FILE", help="write the results to a .csv, .jsonl or .parquet file")
    return options


def _suggesting_options() -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(add_help=False)
    options.add_argument("-k", type=int, default=20, help="how many facts (default: 20)")
    options.add_argument("--entities", nargs="+", metavar="ENTITY", help="only facts about these entities")
    options.add_argument("--relations", nargs="+", metavar="RELATION", help="only facts of these relations")
    options.add_argument("--time", help="required on a temporal graph")
    options.add_argument(
        "--max-queries", type=int, metavar="N", help="how many to search (default: 5,000, or fewer if slow)"
    )
    return options


def _reporting_options() -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    options.add_argument("--out", metavar="FILE", help="default: report.html in the run")
    options.add_argument("--split", choices=["test", "valid"], help="default: test, if there is one")
    options.add_argument(
        "--limit", type=count_or_none, metavar="N", help="rank a random sample of N queries: 5000, or none"
    )
    options.add_argument("--seed", type=int, help="of that sample (default: 0)")
    return options


def _run_options() -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(add_help=False)
    options.add_argument("--run", required=True, help="the folder of a saved model")
    options.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    options.add_argument("--predictor", metavar="CLASS_PATH", help="the run's class, if it is your own")
    return options


def _network_options() -> argparse.ArgumentParser:
    options = _run_options()
    options.add_argument(
        "--precision", choices=PRECISIONS, default="fp32", help="of the network's products (default: fp32)"
    )
    return options


def _answering_options() -> argparse.ArgumentParser:
    options = _network_options()
    options.add_argument("--candidates", nargs="+", metavar="ENTITY", help="the only possible answers")
    options.add_argument("--candidates-file", metavar="FILE", help="the same, one on each line")
    search = options.add_argument_group("search", "By default as the run was configured.")
    search.add_argument("--search", dest="method", choices=["exact", "beam", "sample"])
    search.add_argument(
        "--node-budget", type=int, help="the trie nodes that exact search may open for a query"
    )
    search.add_argument("--beams", type=int, help="the number of beams or samples")
    search.add_argument(
        "--length-penalty", type=float, help="1 orders beams by mean log-probability, 0 by the sum"
    )
    search.add_argument("--constrained", action=argparse.BooleanOptionalAction, help="keep beams in the trie")
    return options


def _ranking_options() -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    options.add_argument("--limit", type=int, metavar="N", help="rank a random sample of N queries")
    options.add_argument("--seed", type=int, help="of that sample (default: 0)")
    options.add_argument(
        "--rank-cap", type=count_or_none, metavar="N", help="later ranks are misses: 40, or none"
    )
    options.add_argument(
        "--direction", choices=["tail", "head", "both"], help="default: the graph's protocol"
    )
    options.add_argument("--relations", nargs="+", metavar="RELATION", help="only facts of these relations")
    options.add_argument(
        "--ranks", dest="ranks_file", metavar="FILE", help="write each query's rank as JSON lines"
    )
    options.add_argument(
        "--by-relation", action="store_true", default=False, help="add a row for each relation"
    )
    return options


def count_or_none(text: str) -> int | None:
    return None if text.lower() in ("none", "null") else int(text)
