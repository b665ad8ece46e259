"""The `kgeditor` command: parse, call, print. Results go to standard output, progress to standard error."""

from kgeditor.cli.commands import main

__all__ = ["main"]
