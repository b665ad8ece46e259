"""The `kgflat` command: parse, call, print. Results go to standard output and progress to standard error."""

from kgflat.cli.commands import main

__all__ = ["main"]
