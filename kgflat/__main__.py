"""`python -m kgflat` is the `kgflat` command."""

from kgflat.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
