"""`python -m kgeditor` is the `kgeditor` command."""

from kgeditor.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
