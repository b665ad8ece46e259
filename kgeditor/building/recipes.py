"""The options of a build, and those that the four published names select."""

from dataclasses import dataclass, field, replace
from typing import Any, get_args

from kgflat.errors import KGFlatError, require_range
from kgflat.graph.edits import Task

_USUAL_STEPS = 200


@dataclass(frozen=True)
class Recipe:
    """How an edit set and its base model are made. What is left unset follows the set's name or the graph.

    Args:
        task: `edit` corrects wrong facts that the base model learned. `add` teaches it facts about
            entities that are in none of its training facts.
        seed: Of every choice, and of training.
        edits: How many training, validation and test edits. By default up to 1000, 500 and 500.
        locality: How many locality queries, of which 2000, or half if that is less, are for testing.
        pretraining_facts: For `add`, how many facts are left once entities have been held out. By default
            a tenth of the entities are held out.
        all_splits: Whether the base model learns the graph's validation and test facts too.
        rank_cap: A fact is hard when its rank is past this, or past a quarter of the entities.
        surplus: For `edit`, how many facts are corrupted for each edit, since the base model misses some.
        checkpoint: For a folder in the published layout, the authors' `BertForMaskedLM` folder to use as the
            base model. Without it, one is trained on the facts that the folder has.
        model: The base model's options, as `kgflat fit` takes them.
        data: The same for its data.
        trainer: The same for its trainer. `max_steps` is 200 by default.
    """

    task: Task | None = None
    seed: int = 0
    edits: tuple[int, int, int] | None = None
    locality: int | None = None
    pretraining_facts: int | None = None
    all_splits: bool | None = None
    rank_cap: int = 40
    surplus: float = 1.1
    checkpoint: str | None = None
    model: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    trainer: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.task not in (None, *(tasks := get_args(Task.__value__))):
            raise KGFlatError(f"unknown task {self.task!r}; choose from {', '.join(tasks)}")
        if self.edits is not None and (len(self.edits) != 3 or min(self.edits) < 1):
            raise KGFlatError(f"edits must be three positive numbers (train, valid, test), not {self.edits}")
        require_range(0, None, seed=self.seed)
        require_range(3, None, locality=self.locality)
        require_range(1, None, rank_cap=self.rank_cap, pretraining_facts=self.pretraining_facts)
        require_range(1, None, surplus=self.surplus, max_steps=self.steps)
        if self.trainer.get("max_time") or self.trainer.get("max_epochs"):
            raise KGFlatError("a build is budgeted in steps, so that it repeats: set trainer.max_steps")

    @property
    def steps(self) -> int:
        steps = self.trainer.get("max_steps", _USUAL_STEPS)
        if not isinstance(steps, int):
            raise KGFlatError(f"max_steps must be a whole number, not {steps!r}")
        return steps


# The graph of each, and the sizes of KGEditor's data card. The size of EDIT's validation split is ours.
NAMED_SETS: dict[str, tuple[str, dict[str, Any]]] = {
    "E-FB15k237": ("FB15k-237", {"task": "edit", "edits": (3087, 500, 3087), "locality": 7051}),
    "E-WN18RR": ("WN18RR", {"task": "edit", "edits": (1491, 500, 1401), "locality": 5003}),
    "A-FB15k237": (
        "FB15k-237",
        {"task": "add", "edits": (1000, 500, 500), "locality": 16872, "pretraining_facts": 215082},
    ),
    "A-WN18RR": (
        "WN18RR",
        {"task": "add", "edits": (1000, 500, 500), "locality": 10000, "pretraining_facts": 69721},
    ),
}


def find_named_set(name: object) -> str | None:
    """The published spelling of a set's name, given in any case and with or without `15k-237`'s hyphen."""
    spelled = name.casefold().replace("k-237", "k237") if isinstance(name, str) else None
    return next((known for known in NAMED_SETS if known.casefold() == spelled), None)


def for_named_set(name: str, recipe: Recipe) -> tuple[str, Recipe]:
    """The set's graph, and the recipe with the set's options wherever it has none."""
    graph, options = NAMED_SETS[name]
    if recipe.task not in (None, options["task"]):
        raise KGFlatError(f"{name} is a set for the task {options['task']}, not {recipe.task}")
    options = options | {"all_splits": True}
    return graph, replace(
        recipe, **{key: value for key, value in options.items() if getattr(recipe, key) is None}
    )
