"""Imports a class that a user names on the command line. No stored file is ever trusted to name one."""

from pkgutil import resolve_name

from kgflat.errors import KGFlatError, first_line


def import_class[Base](path: str, base: type[Base]) -> type[Base]:
    """`path` is as in `my_package.MyClass`. The class must have been declared with a `key` of its own."""
    try:
        found = resolve_name(path)
    except (AttributeError, ImportError, ValueError) as error:
        raise KGFlatError(
            f"cannot import {path}: {first_line(error)}; is its folder on PYTHONPATH?"
        ) from error
    if not isinstance(found, type) or not issubclass(found, base) or "key" not in vars(found):
        raise KGFlatError(f'{path} must be declared as in `class Mine({base.__name__}, key="mine")`')
    return found
