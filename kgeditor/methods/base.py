"""The interface of an editing method, and its storage."""

import json
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import safetensors.torch
import torch
from safetensors import safe_open
from torch import nn

from kgflat.errors import KGFlatError, first_line, require_range
from kgflat.files import replace_file
from kgflat.graph.edits import as_edits
from kgflat.graph.queries import examples_of, turned
from kgflat.models import LinkPredictor
from kgflat.models.editable import EditablePredictor
from kgflat.plugins import import_class

FORMAT_VERSION = 1
DEFAULT_METHOD = "kgeditor"
# Of the base models that `kgeditor` has opened for itself, so that their weights are hashed once.
FINGERPRINTS = weakref.WeakKeyDictionary[LinkPredictor, str]()


class EditMethod(nn.Module, ABC):
    """A way to edit one base model. A subclass declared with `key="mine"` is saved and found by that key.

    A subclass implements `change`. Users call `applied`.

    Attributes:
        base: The fingerprint of the model that it was made for.
        settings: Its constructor's further arguments.
        provenance: How it was trained: config, seed, library versions, steps and seconds.
    """

    registry: ClassVar[dict[str, type[EditMethod]]] = {}
    key: ClassVar[str]
    both_directions = True  # whether an edit is by default also made from its fact's other end

    def __init_subclass__(cls, key: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if key is not None:
            cls.key, EditMethod.registry[key] = key, cls

    def __init__(self, model: EditablePredictor) -> None:
        """A subclass's further arguments, in JSON's types, are its `--editor` options."""
        super().__init__()
        self.base = FINGERPRINTS.get(model) or model.fingerprint()
        self.settings: dict[str, Any] = {}
        self.provenance: dict[str, Any] = {}
        self._checked = weakref.ref(model)  # hashing takes longer than an edit

    @classmethod
    def create(cls, model: LinkPredictor, settings: dict[str, Any]) -> Self:
        """An editor that remembers its settings, and so can be saved."""
        method = cls(editable(model), **settings)
        method.settings = settings
        return method.to(model.device)

    @classmethod
    def chosen(cls, name: str) -> type[EditMethod]:
        """By key, or by a class path that the user gave. A file only ever names a key."""
        if "." not in name:
            return cls.named(name)
        return import_class(name, cls)

    @classmethod
    def named(cls, key: str) -> type[EditMethod]:
        """The class that was declared with this key."""
        if key not in cls.registry:
            keys = ", ".join(sorted(cls.registry))
            raise KGFlatError(f"unknown method {key!r}; give its class path, or choose from {keys}")
        return cls.registry[key]

    def learn(self, model: EditablePredictor, progress: bool = True) -> None:
        """Whatever the method learns from the model alone, without an edit set."""

    @abstractmethod
    def change(self, model: EditablePredictor, edits: np.ndarray) -> None:
        """Set the model's `change` or its `revision`, so that it gives these edits' new answers.

        Args:
            edits: `[edits, 5]`: rows of an entity, a directed relation, a tick, the new answer, and the old
                one or -1.
        """

    @property
    def trained_parameters(self) -> int:
        """How many numbers it trains, beforehand or for each batch of edits."""
        return sum(parameter.numel() for parameter in self.parameters())

    @contextmanager
    def applied(
        self,
        model: LinkPredictor,
        edits: np.ndarray | Iterable[Sequence[Any]],
        both_directions: bool | None = None,
    ) -> Iterator[None]:
        """A context in which the model is edited. Afterwards it is as it was.

        Args:
            model: The one that this editor was made for.
            edits: Rows of an `EditSet`, or facts to add, in ids or names.
            both_directions: Whether each is also made from its fact's other end. By default the method says.
        """
        model = editable(model)
        self._require_base(model)
        if not isinstance(edits, np.ndarray):
            edits = as_edits(examples_of(model.graph.encode(edits), ["tail"]))
        if not len(edits):
            raise KGFlatError("there are no edits to apply")
        if self.both_directions if both_directions is None else both_directions:
            edits = np.concatenate([edits, as_edits(turned(edits))])
        earlier = model.change, model.taught, model.revision
        try:
            model.change = None
            self.change(model, edits)
            model.taught = edits[:, :4]
            yield
        finally:
            model.change, model.taught, model.revision = earlier

    def _require_base(self, model: EditablePredictor) -> None:
        if self._checked() is not model:
            if model.fingerprint() != self.base:
                raise KGFlatError(f"this {self.key} editor was trained for another model; fit it again")
            self._checked = weakref.ref(model)

    def save(self, path: Path) -> None:
        """Write one safetensors file, which `load` opens."""
        about = {name: getattr(self, name) for name in ("key", "base", "settings", "provenance")}
        metadata = {"format_version": str(FORMAT_VERSION), "about": json.dumps(about)}
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, safetensors.torch.save(self.state_dict(), metadata))

    @staticmethod
    def load(path: Path, model: LinkPredictor) -> EditMethod:
        """Open a saved editor, which refuses any model but its own."""
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata()
            if (version := metadata["format_version"]) != str(FORMAT_VERSION):
                raise KGFlatError(
                    f"{path} has format version {version}, and this kgeditor reads {FORMAT_VERSION}"
                )
            about = json.loads(metadata["about"])
            with torch.random.fork_rng(devices=[]):
                method = EditMethod.named(about["key"]).create(model, about["settings"])
            if method.base != about["base"]:
                raise KGFlatError(f"the editor {path} was trained for another model; fit it again")
            method.load_state_dict(safetensors.torch.load_file(path))
            method.provenance = about["provenance"]
        except KGFlatError:
            raise
        except Exception as error:
            raise KGFlatError(f"the editor {path} is damaged: {first_line(error)}") from error
        return method.to(model.device).eval()


def editable(model: LinkPredictor) -> EditablePredictor:
    if not isinstance(model, EditablePredictor):
        raise KGFlatError(
            f"a {type(model).__name__} cannot be edited: give a seq2seq, masked or triple model"
        )
    return model


def last_sites(model: EditablePredictor, layers: int) -> list[str]:
    """The names within the network of its last `ffn_sites`; of all, if it has fewer."""
    require_range(1, None, layers=layers)
    names = {module: name for name, module in model.network.named_modules()}
    return [names[module] for module in model.ffn_sites().values()][-layers:]
