"""The exported log of edits. Its version is its own, and not that of a run's edits."""

import json
from collections.abc import Collection
from typing import Any

FORMAT_VERSION = 1


def log_lines(log: Collection[dict[str, Any]]) -> str:
    """A log as JSON lines, which `kgeditor edit --file` replays."""
    records = ({"format_version": FORMAT_VERSION} | record for record in log)
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
