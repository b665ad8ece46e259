"""What each command does. Heavy imports wait for the command that needs them."""

import os
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from kgeditor.cli import reports
from kgeditor.cli.parser import build_parser
from kgeditor.edit_files import read_edits, write_edits
from kgeditor.log import ARGUMENTS, Edit, as_edit
from kgflat.cli.running import Outcome, run_command
from kgflat.errors import KGFlatError
from kgflat.graph import load_graph, write_published
lazy from kgeditor.api import load_edit_set, test
lazy from kgeditor.building.command import build_from_options
lazy from kgeditor.demo import serve
lazy from kgeditor.editor import EditFailedError, Editor
lazy from kgeditor.fitting import EditorFitCommand
lazy from kgeditor.shared_run import stored_edits
lazy from kgflat.models import LinkPredictor


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    return run_command("kgeditor", _dispatch, argv)


def _dispatch(args: list[str]) -> tuple[Outcome, bool]:
    if args[:1] in (["build"], ["fit"]):
        return {"build": _build, "fit": _fit}[args[0]](args[1:]), "--json" in args
    options = build_parser().parse_args(args)
    if getattr(options, "predictor", None) is not None:
        LinkPredictor.imported(options.predictor)
    commands = {"edit": _edit, "log": _log, "undo": _undo, "demo": _demo, "export": _export}
    command = commands.get(options.command, _score)
    return command(options), getattr(options, "json", False)


def _build(args: list[str]) -> Outcome:
    run, edit_set = build_from_options(args)
    return Outcome(*reports.edit_set(run, edit_set))


def _fit(args: list[str]) -> Outcome:
    started = time.monotonic()
    return Outcome(*reports.editor(EditorFitCommand(args, started).run()))


def _score(options: Namespace) -> Outcome:
    given = {
        name: getattr(options, name) for name in ("name", "limit", "seed", "batch_size", "protocol", "device")
    }
    report = test(
        options.run, options.method, split="test" if options.command == "test" else "valid", **given
    )
    return Outcome(report, reports.scores(report))


def _export(options: Namespace) -> Outcome:
    edit_set = load_edit_set(options.run)
    write_published(edit_set, Path(options.out).expanduser())
    return Outcome(None, f"Wrote {edit_set.label} to {options.out}.")


def _edit(options: Namespace) -> Outcome:
    arguments = {name: value for name in ("op", *ARGUMENTS) if (value := getattr(options, name)) is not None}
    if (options.file is None) == (options.op is None) or (options.file is not None and arguments):
        raise KGFlatError(
            "give either an operation with its options, as in `kgeditor edit add --head ...`, or --file"
        )
    asked = [as_edit(arguments)] if options.file is None else read_edits(options.file)
    editor = Editor.open(options.run, options.device)
    try:
        edits = editor.apply(asked, strict=options.strict)
    except EditFailedError as error:
        edits = error.edits
    text = reports.edits(edits, editor.model.graph, options.strict)
    return Outcome(
        [reports.as_json(edit) for edit in edits], text, status=int(not all(edit.took for edit in edits))
    )


def _log(options: Namespace) -> Outcome:
    run = Path(options.run).expanduser()
    revision, has_unlogged = stored_edits(run)
    records, log = revision.log, [Edit(**record) for record in revision.log]
    if options.export is None:
        return Outcome(records, reports.log(log, revision.grow(load_graph(run)), has_unlogged))
    write_edits(log, options.export)
    return Outcome(records, f"Wrote {reports.count(log)} to {options.export}.")


def _undo(options: Namespace) -> Outcome:
    if options.all == bool(options.ids):
        raise KGFlatError("give either the ids of edits, as `kgeditor log` shows them, or --all")
    editor = Editor.open(options.run, options.device)
    undone = editor.undo(options.ids or editor.log)
    return Outcome([edit.record() for edit in undone], reports.undone(undone))


def _demo(options: Namespace) -> Outcome:
    given = {name: getattr(options, name) for name in ("host", "port", "read_only", "device")}
    serve(options.run, password=os.environ.get("KGEDITOR_PASSWORD"), **given)
    return Outcome(None, "Stopped.")
