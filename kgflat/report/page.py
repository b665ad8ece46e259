"""Gathers a report's parts and fills the template with them."""

from os import PathLike
from pathlib import Path

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined

from kgflat.api import load
from kgflat.export import require_writable
from kgflat.extras import require_extra
from kgflat.files import replace_file
from kgflat.report import ranking, stored
from kgflat.tables import printable
lazy from kgflat.report import pictures

USUAL_LIMIT = 5000


def write_report(
    run: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    split: str | None = None,
    limit: int | None = USUAL_LIMIT,
    seed: int = 0,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> Path:
    """Write one HTML file that needs nothing else, and return its path. This is `kgflat report`.

    Args:
        out: By default `report.html` in the run.
        split: The facts to rank. By default "test", or "valid" where the model cannot be tested.
        limit: Rank a random sample of this many queries, drawn with `seed`. None ranks them all.
    """
    require_extra("plots")
    folder = Path(run).expanduser()
    model = load(folder, device)
    path = folder / "report.html" if out is None else Path(out).expanduser()
    require_writable(path, [".html", ".htm"])
    parts = {
        "curves": stored.curves(folder),
        "editors": stored.editors(folder, model),
        "edits": stored.edits(model),
    }
    split = split or ranking.usual_split(model)
    results = None if split is None else ranking.results(model, split, limit, seed, progress)
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Control characters and lone surrogates would vanish, or reorder the text around them.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    page = templates.get_template("page.html").render(
        name=folder.resolve().name,
        model=model,
        graph=model.graph,
        results=results,
        pictures=pictures,
        **parts,
    )
    replace_file(path, page.encode())
    return path
