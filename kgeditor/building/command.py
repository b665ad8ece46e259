"""The options of `kgeditor build`."""

import argparse
import re
from dataclasses import fields, replace
from pathlib import Path

from jsonargparse import ArgumentParser

from kgeditor.building.builder import build_run
from kgeditor.building.recipes import NAMED_SETS, Recipe
from kgflat.errors import KGFlatError
from kgflat.graph import EditSet
from kgflat.training.messages import explain

_NESTED_OPTION = re.compile(r"--(model|data|trainer)\.\w+\.[\w.]+")


def build_from_options(args: list[str]) -> tuple[Path, EditSet]:
    purpose = (
        f"Make an edit set and its base model. --data.graph is {', '.join(NAMED_SETS)}, a folder in the"
        " published layout, a run whose edit set is to get another base model, or with --task any graph."
        " The base model takes the --model.*, --data.* and --trainer.* options of `kgflat fit`. Repeat the"
        " command to resume it."
    )
    parser = ArgumentParser(
        prog="kgeditor build", description=purpose, parser_mode="omegaconf+", exit_on_error=False
    )
    parser.add_argument("--config", action="config", help="A YAML file of options.")
    parser.add_argument("--out", type=str | None, help="The folder of the new run.")
    parser.add_argument("--overwrite", action="store_true", help="Replace a run that is in that folder.")
    parser.add_argument("--device", type=str | None, help="Such as cpu or cuda:1. By default a GPU, if any.")
    parser.add_argument("--json", action="store_true", help="Print JSON.")
    parser.add_class_arguments(Recipe)
    # Apart, because of several options within one value of a dict, jsonargparse keeps only the last.
    apart = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name in {found[0] for found in map(_NESTED_OPTION.match, args) if found}:
        apart.add_argument(name)
    try:
        nested, args = apart.parse_known_args(args)
        options = parser.parse_args([re.sub("^--seed_everything", "--seed", arg) for arg in args])
    except argparse.ArgumentError as error:
        raise explain(error, parser) from error
    recipe = Recipe(**{field.name: options[field.name] for field in fields(Recipe)})
    for name, value in vars(nested).items():
        group, key = name.split(".", 1)
        recipe = replace(recipe, **{group: getattr(recipe, group) | {key: value}})
    data = dict(recipe.data)
    if (graph := data.pop("graph", None)) is None or options.out is None:
        raise KGFlatError(
            "name a graph and a folder, for example --data.graph world --task edit --out runs/first"
        )
    out = Path(options.out).expanduser()
    return out, build_run(str(graph), out, replace(recipe, data=data), options.device, options.overwrite)
