"""Builds the rebuilt edit sets, and trains and scores editors on them, through the command line.

    python benchmarks/editing.py [SET | SET:EDITOR ...]

Finished cells are not repeated, and an interrupted build resumes.
"""

import json
from pathlib import Path
from typing import Any

from measure import KGFLAT, chosen, measure

KGEDITOR = KGFLAT.with_name("kgeditor")
RECIPES = Path(__file__).parents[1] / "experiments" / "editing"
PUBLISHED = ("E-FB15k237", "E-WN18RR", "A-FB15k237", "A-WN18RR")
SETS = {name: [f"--data.graph={name}"] for name in PUBLISHED} | {
    f"{name}-pt-kge": [f"--data.graph={name}", f"--config={RECIPES / 'pt-kge.yaml'}"]
    for name in ("E-FB15k237", "A-WN18RR")
}
EDITORS = {
    "kgeditor": [],
    "published": [f"--config={RECIPES / 'published.yaml'}"],
}
# What meta-training and refining are each worth, on the validation edits of two sets.
STUDY = {
    "trained": [],
    "trained-refined": [f"--config={RECIPES / 'refined.yaml'}"],
    "untrained": ["--trainer.max_steps=0"],
    "untrained-refined": [f"--config={RECIPES / 'refined.yaml'}", "--trainer.max_steps=0"],
}
STUDY = {name: [*options, "--editor.other_cases=false"] for name, options in STUDY.items()}
CELLS = [f"{name}:{editor}" for name in SETS for editor in EDITORS]
CELLS += [f"{name}:{editor}" for name in ("A-FB15k237", "E-FB15k237-pt-kge") for editor in STUDY]
EDITS = {"kgeditor": 300}  # others get 150
REQUIRED = {"succ@1": 0.95, "rk@3": 0.97, "prediction_rk@3": 0.95}
LIMITS = {"parameters": 10_000_000, "fit_seconds": 600}


def run_cell(run: Path, editor: str) -> dict[str, Any]:
    options = (EDITORS | STUDY)[editor]
    fit = measure(KGEDITOR, "fit", "--run", run, "--name", editor, "--overwrite", *options)
    command = "validate" if editor in STUDY else "test"
    scored = measure(
        KGEDITOR, command, "--run", run, "--name", editor, "--limit", EDITS.get(editor, 150), "--json"
    )
    return json.loads(scored.output) | {"fit_seconds": fit.seconds, "test_seconds": scored.seconds}


def main() -> None:
    names, out = chosen(__doc__, [*SETS, *CELLS], "runs/editing")
    missed = []
    for name in names:
        edit_set, _, editor = name.partition(":")
        if not (out / edit_set / "edit-set").exists():
            built = measure(KGEDITOR, "build", "--out", out / edit_set, "--json", *SETS[edit_set])
            print(edit_set, f"built in {built.seconds:.0f} s", built.output, flush=True)
        if not editor:
            continue
        path = out / f"{edit_set}.{editor}.json"
        if not path.exists():
            path.write_text(json.dumps(run_cell(out / edit_set, editor)))
        result = json.loads(path.read_text())
        print(
            name,
            {key: round(value, 3) for key, value in result.items() if isinstance(value, float)},
            flush=True,
        )
        if edit_set in PUBLISHED and editor == "kgeditor":
            missed += [f"{name} {key}" for key, least in REQUIRED.items() if result[key] < least]
            missed += [f"{name} {key}" for key, most in LIMITS.items() if result[key] > most]
    raise SystemExit(f"short of the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
