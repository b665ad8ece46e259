"""A run whose edits several processes change."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kgflat.errors import KGFlatError, first_line
from kgflat.integrity import MANIFEST
from kgflat.models import LinkPredictor, runs
from kgflat.models.editable import CHANGE_FILES, EditablePredictor
from kgflat.models.revision import Revision


class SharedRun:
    """Make it before loading the model, so that it notices any later replacement of that model."""

    def __init__(self, run: Path) -> None:
        self._run, self._identity = run, _identity(run)

    def refresh(self, model: LinkPredictor) -> Path:
        """Give the model the stored edits, and return their folder. It takes no lock and writes nothing."""
        folder = runs.require_model(self._run)
        with runs.reporting_damage(self._run):
            if (identity := _identity(self._run)) != self._identity:
                # Only a copy of this very model can hold one of its revisions.
                if (Revision.read(folder) or Revision()).stamp not in model.seen_revisions:
                    raise KGFlatError(f"the model in {self._run} was replaced meanwhile; open the run again")
                self._identity = identity
            model.read_edits(folder)
        return folder

    @contextmanager
    def synchronised(self, model: EditablePredictor) -> Iterator[Callable[[], None]]:
        """Hold the run's lock, and give the model the stored edits. Yields the call that stores new ones."""
        with runs.locked(self._run):
            folder = self.refresh(model)

            def store() -> None:
                try:
                    model.write_edits(folder)
                except OSError as error:
                    raise KGFlatError(
                        f"cannot store the edits in {self._run}: {first_line(error)}"
                    ) from error

            yield store


def _identity(run: Path) -> tuple[int, int] | None:
    if (folder := runs.model_folder(run)) is None:
        return None
    manifest = (folder / MANIFEST).stat()
    return manifest.st_ino, manifest.st_mtime_ns


def stored_edits(run: Path) -> tuple[Revision, bool]:
    """Without loading the model: its revision, and whether it was saved with a benchmark's edits applied."""
    folder = runs.require_model(run)
    with runs.reporting_damage(run):
        revision = Revision.read(folder) or Revision()
    is_changed = any((folder / name).exists() for name in CHANGE_FILES)
    return revision, is_changed or (len(revision.slots) > 0 and not revision.log)
