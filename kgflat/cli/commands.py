"""What each command does. Heavy imports wait for the command that needs them."""

import time
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kgflat.cli import reports
from kgflat.cli.parser import build_parser
from kgflat.cli.running import Outcome, run_command
from kgflat.errors import KGFlatError
from kgflat.graph import BENCHMARKS, download, inspect_graph, inspection, load_graph
from kgflat.graph.readers.table import read_lines

if TYPE_CHECKING:
    from kgflat.models import LinkPredictor

_RANKING_OPTIONS = ("limit", "seed", "rank_cap", "direction", "relations", "ranks_file")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    return run_command("kgflat", _dispatch, argv)


def _dispatch(args: list[str]) -> tuple[Outcome, bool]:
    if args[:1] == ["fit"]:
        return Outcome(None, _fit(args[1:])), False
    if args[:1] == ["sweep"]:
        from kgflat.sweeps.command import run_sweep

        options, settings = build_parser().parse_known_args(args)
        return Outcome(*run_sweep(options, settings)), options.json
    options = build_parser().parse_args(args)
    command = {"inspect": _inspect, "download": _download, "predict": _predict}.get(
        options.command, _evaluate
    )
    return Outcome(*command(options)), getattr(options, "json", False)


def _fit(args: list[str]) -> str:
    started = time.monotonic()
    from kgflat.training import FitCommand

    command = FitCommand(args, started)
    return reports.kept_model(command.out, command.run())


def _inspect(options: Namespace) -> tuple[Any, str]:
    report = inspect_graph(load_graph(options.graph))
    return report, inspection.render(report)


def _download(options: Namespace) -> tuple[Any, str]:
    folders = [str(download(name)) for name in options.benchmarks or BENCHMARKS]
    return folders, "\n".join(folders)


def _evaluate(options: Namespace) -> tuple[Any, str]:
    from kgflat.evaluation import evaluate

    split = "valid" if options.command == "validate" else "test"
    given = {name: value for name, value in vars(options).items() if name in _RANKING_OPTIONS}
    report = evaluate(_load(options), split=split, candidates=_candidates(options), **given)
    return report, reports.evaluation(report, options.by_relation)


def _predict(options: Namespace) -> tuple[Any, str]:
    model, query = _load(options), (options.head, options.relation, options.tail)
    if None not in query:
        if _candidates(options) is not None or options.exclude_known:
            raise KGFlatError(
                "with both --head and --tail one fact is scored, so there are no answers to restrict"
            )
        (score,) = model.score([(*query, options.time)])
        return {"score": score}, reports.score(score)
    predictions = model.predict(
        *query,
        time=options.time,
        k=options.k,
        candidates=_candidates(options),
        include_known=not options.exclude_known,
    )
    return [prediction._asdict() for prediction in predictions], reports.predictions(query, predictions)


def _load(options: Namespace) -> "LinkPredictor":
    from kgflat.api import load
    from kgflat.models import LinkPredictor, Seq2SeqPredictor
    from kgflat.plugins import import_class
    from kgflat.search import Search

    if options.predictor is not None:
        import_class(options.predictor, LinkPredictor)  # type: ignore[type-abstract]
    model = load(options.run, options.device)
    given = {f.name: value for f in fields(Search) if (value := getattr(options, f.name)) is not None}
    if given:
        if not isinstance(model, Seq2SeqPredictor):
            raise KGFlatError("the search options apply only to seq2seq models")
        model.search = replace(model.search, **given)
        if model.search.method == "exact" and given.keys() & {"beams", "length_penalty"}:
            raise KGFlatError("--beams and --length-penalty do not apply to exact search; add --search beam")
    return model


def _candidates(options: Namespace) -> list[str] | None:
    candidates: list[str] | None = options.candidates
    if options.candidates_file is None:
        return candidates
    (lines,) = read_lines(Path(options.candidates_file)).columns
    return [*(candidates or []), *map(str.strip, lines)]
