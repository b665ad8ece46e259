"""Which predictor `fit` is asked for. The options depend on it, so it is read before they are parsed."""

from argparse import ArgumentError, ArgumentParser
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from kgflat.errors import KGFlatError
from kgflat.training.masked import MaskedModule
from kgflat.training.module import CompletionModule
from kgflat.training.seq2seq import Seq2SeqModule
from kgflat.training.triple import TripleModule

MODULES: dict[str, type[CompletionModule]] = {
    "seq2seq": Seq2SeqModule,
    "masked": MaskedModule,
    "triple": TripleModule,
}
DEFAULT_PREDICTOR = "seq2seq"


def chosen_predictor(args: list[str]) -> str:
    choice = chosen_option(args, "model.predictor", DEFAULT_PREDICTOR)
    if choice not in MODULES and "." not in choice:
        raise KGFlatError(f"--model.predictor must be {', '.join(MODULES)} or a class path, not {choice!r}")
    return choice


def chosen_option(args: list[str], option: str, default: str) -> str:
    """The last value of an option in these arguments and their files. Other mistakes are the parser's."""
    parser, keys = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False), option.split(".")
    collect: dict[str, Any] = {"dest": "choices", "action": "append", "default": []}
    parser.add_argument(f"--{option}", **collect)
    if len(keys) > 1:
        parser.add_argument(f"--{keys[0]}", type=lambda source: _peek(source, *keys[1:]), **collect)
    parser.add_argument("-c", "--config", type=lambda source: _peek(source, *keys), **collect)
    with suppress(ArgumentError):
        return next(filter(None, reversed(parser.parse_known_args(args)[0].choices)), default)
    return default


def _peek(source: str, *keys: str) -> str | None:
    """The value under these keys, in a YAML file or string. A pipe is left unread, for the parser."""
    with suppress(OSError, ValueError):  # too long for a path, or no text
        if (path := Path(source).expanduser()).is_file():
            source = path.read_text(encoding="utf-8")
    with suppress(yaml.YAMLError, KeyError, TypeError):
        value = yaml.safe_load(source)
        for key in keys:
            value = value[key]
        return str(value)
    return None
