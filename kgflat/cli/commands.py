"""What each command does. Heavy imports wait for the command that needs them."""

import time
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

from kgflat.cli import reports
from kgflat.cli.completing import Query, Settings, columns, complete, is_exact
from kgflat.cli.parser import build_parser
from kgflat.cli.running import Outcome, run_command
from kgflat.errors import KGFlatError
from kgflat.export import require_writable, write_table
from kgflat.graph import BENCHMARKS, download, inspect_graph, inspection, load_graph
from kgflat.graph.options import ReadOptions
from kgflat.graph.readers.table import read_lines
from kgflat.tables import printable
lazy from kgflat.api import load
lazy from kgflat.cli.query_file import read_queries
lazy from kgflat.evaluation import evaluate
lazy from kgflat.models import LinkPredictor, Prediction, RelationPrediction, Seq2SeqPredictor, Suggestion
lazy from kgflat.report import write_report
lazy from kgflat.search import Search
lazy from kgflat.sweeps.command import run_sweep
lazy from kgflat.training import FitCommand

_READING_OPTIONS = [field.name for field in fields(ReadOptions)]
_RANKING_OPTIONS = ("limit", "seed", "rank_cap", "direction", "relations", "ranks_file")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    return run_command("kgflat", _dispatch, argv)


def _dispatch(args: list[str]) -> tuple[Outcome, bool]:
    if args[:1] == ["fit"]:
        return Outcome(None, _fit(args[1:])), False
    if args[:1] == ["sweep"]:
        options, settings = build_parser().parse_known_args(args)
        return Outcome(*run_sweep(options, settings)), options.json
    options = build_parser().parse_args(args)
    command = {
        "inspect": _inspect,
        "download": _download,
        "validate": _evaluate,
        "test": _evaluate,
        "predict": _predict,
        "suggest": _suggest,
        "report": _report,
    }[options.command]
    return Outcome(*command(options)), getattr(options, "json", False)


def _fit(args: list[str]) -> str:
    started = time.monotonic()
    command = FitCommand(args, started)
    return reports.kept_model(command.out, command.run())


def _inspect(options: Namespace) -> tuple[Any, str]:
    report = inspect_graph(load_graph(options.graph, **_given(options, *_READING_OPTIONS)))
    return report, inspection.render(report)


def _download(options: Namespace) -> tuple[Any, str]:
    folders = [str(download(name)) for name in options.benchmarks or BENCHMARKS]
    return folders, "\n".join(folders)


def _evaluate(options: Namespace) -> tuple[Any, str]:
    split = "valid" if options.command == "validate" else "test"
    given = _given(options, *_RANKING_OPTIONS)
    with _answering(options) as model:
        report = evaluate(model, split=split, candidates=_candidates(options), **given)
    return report, reports.evaluation(report, options.by_relation)


def _predict(options: Namespace) -> tuple[Any, str]:
    query, out = Query(options.head, options.relation, options.tail, options.time), _destination(options)
    settings = Settings(options.k, _candidates(options), not options.exclude_known)
    if options.queries is not None:
        return _predict_file(options, settings, out)
    if query.asked == "fact" and (settings.candidates is not None or options.exclude_known):
        raise KGFlatError(
            "with a head, a relation and a tail one fact is scored, so there are no answers to restrict"
        )
    if query.asked == "relation" and settings.candidates is not None:
        raise KGFlatError("candidates are entities, and this query asks for a relation")
    with _answering(options) as model:
        if out is not None:
            return _write(out, columns(model.graph), complete(model, [query.in_ids(model.graph)], settings))
        return _answer(model, query, settings)


def _answer(model: LinkPredictor, query: Query, settings: Settings) -> tuple[Any, str]:
    if query.asked == "fact":
        (score,) = model.score([query])
        return {"score": score}, reports.score(score)
    answers: Sequence[Prediction | RelationPrediction]
    if query.asked == "relation":
        answers = model.predict_relations(
            str(query.head),
            str(query.tail),
            time=query.time,
            k=settings.k,
            include_known=settings.include_known,
        )
    else:
        answers = model.predict(*query[:3], time=query.time, **settings._asdict())
    return _listed(answers, reports.predictions(query[:3], answers))


def _predict_file(options: Namespace, settings: Settings, out: Path | None) -> tuple[Any, str]:
    path, reading = Path(options.queries).expanduser(), ReadOptions(**_given(options, *_READING_OPTIONS))
    if (options.head, options.relation, options.tail) != (None, None, None):
        raise KGFlatError("give either --queries or one query's --head, --relation and --tail")
    if out is not None and out.exists() and out.samefile(path):
        raise KGFlatError(f"the answers would replace the queries in {path}; choose another --out")
    with _answering(options) as model:
        rows = list(complete(model, read_queries(path, model.graph, reading, options.time), settings))
    if out is not None:
        return _write(out, columns(model.graph), rows)
    names = list(columns(model.graph))
    records = [dict(zip(names, row, strict=True)) for row in rows]
    return records, reports.with_doubt(reports.completions(records), all(row["exact"] for row in records))


def _suggest(options: Namespace) -> tuple[Any, str]:
    out = _destination(options)
    with _answering(options) as model:
        found = model.suggest(options.k, **_given(options, "entities", "relations", "time", "max_queries"))
    if out is not None:
        types = get_type_hints(Suggestion) | {"exact": bool}
        return _write(out, types, [(*fact, is_exact(found)) for fact in found])
    return _listed(found, reports.suggestions(found))


def _report(options: Namespace) -> tuple[Any, str]:
    _import_predictor(options)
    path = write_report(options.run, **_given(options, "out", "split", "limit", "seed", "device"))
    return None, printable(f"Wrote {path}")


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name, value in vars(options).items() if name in names}


def _destination(options: Namespace) -> Path | None:
    if options.out is None:
        return None
    require_writable(path := Path(options.out).expanduser())
    return path


def _listed(results: Sequence[NamedTuple], text: str) -> tuple[Any, str]:
    doubt = {} if is_exact(results) else {"exact": False}
    return [each._asdict() | doubt for each in results], reports.with_doubt(text, is_exact(results))


def _write(path: Path, types: Mapping[str, type], rows: Iterable[Sequence[object]]) -> tuple[Any, str]:
    write_table(path, types, rows := list(rows))
    text = printable(f"Wrote {len(rows):,} row{'s' * (len(rows) != 1)} to {path}")
    exact = list(types).index("exact")
    return {"out": str(path), "rows": len(rows)}, reports.with_doubt(text, all(row[exact] for row in rows))


def _import_predictor(options: Namespace) -> None:
    if options.predictor is not None:
        LinkPredictor.imported(options.predictor)


@contextmanager
def _answering(options: Namespace) -> Iterator[LinkPredictor]:
    """The run's model, with the search and in the precision that the options ask for."""
    _import_predictor(options)
    model = load(options.run, options.device)
    _set_search(model, options)
    with nullcontext() if options.precision == "fp32" else model.in_precision(options.precision):
        yield model


def _set_search(model: LinkPredictor, options: Namespace) -> None:
    given = {f.name: value for f in fields(Search) if (value := vars(options).get(f.name)) is not None}
    if given:
        if not isinstance(model, Seq2SeqPredictor):
            raise KGFlatError("the search options apply only to seq2seq models")
        model.search = replace(model.search, **given)
        if model.search.method == "exact" and given.keys() & {"beams", "length_penalty"}:
            raise KGFlatError("--beams and --length-penalty do not apply to exact search; add --search beam")
        if model.search.method != "exact" and "node_budget" in given:
            raise KGFlatError("--node-budget applies only to exact search")


def _candidates(options: Namespace) -> list[str] | None:
    candidates: list[str] | None = options.candidates
    if options.candidates_file is None:
        return candidates
    (lines,) = read_lines(Path(options.candidates_file).expanduser()).columns
    return [*(candidates or []), *map(str.strip, lines)]
