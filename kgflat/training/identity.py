"""What makes one `fit` the same as another, so that it may continue it."""

from pathlib import Path
from typing import Any

from kgflat.errors import KGFlatError

# They cannot change what is learned. The graph counts by its content, wherever it is read from.
_FREE_OPTIONS = ("data.graph", "trainer.enable_progress_bar", "trainer.logger", "trainer.log_every_n_steps")


def require_same_fit(run: Path, earlier: dict[str, Any], now: dict[str, Any]) -> None:
    """Both are provenances."""
    if (change := first_change(earlier, now)) is not None:
        raise KGFlatError(
            f"cannot resume {run}: it was begun {change}; repeat that command, or overwrite it instead"
        )


def first_change(earlier: dict[str, Any], now: dict[str, Any]) -> str | None:
    if earlier["fit"]["graph"] != now["fit"]["graph"]:
        return "on another graph"
    before, after = _flattened(earlier["config"]), _flattened(now["config"])
    for option in before | after:
        if not option.startswith(_FREE_OPTIONS) and before.get(option) != after.get(option):
            return f"with --{option} {before.get(option)}, not {after.get(option)}"
    if earlier["fit"]["processes"] != now["fit"]["processes"]:
        return f"on {earlier['fit']['processes']} processes, not {now['fit']['processes']}"
    if earlier.get("init") != now.get("init"):
        return "from another model than --init names now"
    return None


def _flattened(options: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in options.items():
        flat |= _flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat
