"""The options of every command but `build` and `fit`, which take config files and parse their own."""

import argparse

from kgeditor.log import OPERATIONS
from kgflat.cli.parser import Commands, printing_options

_ARGUMENTS = {
    "head": "an entity's id or name",
    "relation": "a relation's id or name; for add_relation, the new one's id",
    "tail": "an entity's id or name",
    "old": "for replace, the answer to remove",
    "new": "for replace, the answer to add",
    "time": "required on a temporal graph",
    "name": "of a new entity or relation",
    "description": "of the same",
    "entity": "a new entity's id (default: its name)",
    "note": "kept in the log",
}


def build_parser() -> argparse.ArgumentParser:
    commands = Commands("kgeditor", "Correct and extend a trained model without retraining it.")
    stored = argparse.ArgumentParser(add_help=False)
    stored.add_argument("--run", required=True, help="the folder of a saved model")
    loaded = argparse.ArgumentParser(add_help=False, parents=[stored])
    loaded.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    loaded.add_argument("--predictor", metavar="CLASS_PATH", help="the run's class, if it is your own")
    running = argparse.ArgumentParser(add_help=False, parents=[loaded, printing_options()])

    edit = commands.add("edit", "Make one edit, or those of a file, and store them in the run.", running)
    edit.add_argument("op", nargs="?", choices=list(OPERATIONS), help="the one edit's operation")
    for name, meaning in _ARGUMENTS.items():
        edit.add_argument(f"--{name}", help=meaning)
    edit.add_argument("--file", help="a CSV or JSONL file of edits, or an exported log")
    edit.add_argument("--strict", action="store_true", help="keep no edit unless all take")
    log = commands.add("log", "List a run's edits.", stored, printing_options())
    log.add_argument(
        "--export", metavar="FILE", help="write them to a .jsonl file, which edit --file replays"
    )
    undo = commands.add("undo", "Take edits out of a run.", running)
    undo.add_argument("ids", nargs="*", type=int, metavar="ID", help="as the log shows them")
    undo.add_argument("--all", action="store_true", help="every edit")
    demo = commands.add("demo", "Serve a web page to ask, edit and see what changed.", loaded)
    demo.add_argument("--port", type=int, default=7860, help="0 takes any free one (default: 7860)")
    demo.add_argument("--read-only", action="store_true", help="turn editing off")
    demo.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to listen on; any but loopback needs a password in KGEDITOR_PASSWORD",
    )

    commands.add("build", "Make an edit set and its base model.")
    commands.add("fit", "Train an editor on a run's edit set.")
    for name, split in (("validate", "validation"), ("test", "test")):
        scoring = commands.add(name, f"Score an editor on the {split} edits.", running)
        scoring.add_argument("--method", default="kgeditor", help="its key or class path (default: kgeditor)")
        scoring.add_argument("--name", help="under which it was saved (default: its key)")
        scoring.add_argument("--limit", type=int, metavar="N", help="make a random sample of N edits")
        scoring.add_argument(
            "--seed", type=int, default=0, help="of that sample and of the queries (default: 0)"
        )
        scoring.add_argument(
            "--batch-size", type=int, default=2, metavar="N", help="edits at once, 1 to 64 (default: 2)"
        )
        scoring.add_argument(
            "--protocol",
            choices=["filtered", "published"],
            default="filtered",
            help="published edits in one direction and filters no rank",
        )
    export = commands.add("export", "Write a run's edit set in the published layout.", stored)
    export.add_argument("--out", required=True, help="a new or empty folder")
    return commands.parser
