"""What `kgeditor` keeps in a run, beside the model.

RUN/edit-set/        the edit set, which names its base model by a fingerprint
RUN/editors/NAME/    a trained editor, which does the same
"""

from pathlib import Path

from kgflat.errors import KGFlatError
from kgflat.graph import EditSet, load_graph
from kgflat.models import LinkPredictor

EDIT_SET, EDITORS = "edit-set", "editors"


def has_edit_set(run: Path) -> bool:
    return (run / EDIT_SET).is_dir()


def read_edit_set(run: Path, model: LinkPredictor | None = None) -> EditSet:
    """The run's edit set. Given the run's model, it checks that the set was made for it."""
    if not has_edit_set(run):
        raise KGFlatError(f"{run} has no edit set; make a run that has one with `kgeditor build`")
    edits = EditSet.read(run / EDIT_SET, load_graph(run) if model is None else model.trained_graph)
    if model is not None and edits.origin.get("base") != model.fingerprint():
        raise KGFlatError(f"the edit set in {run} was built for another model than the run now holds")
    return edits


def write_run(run: Path, base: LinkPredictor, edits: EditSet) -> None:
    """The caller has checked that the folder may be written to."""
    base.write_run(run)
    edits.save(run / EDIT_SET)
