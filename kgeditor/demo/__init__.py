"""A web page to ask a model, edit it and see what changed. It needs the `demo` extra."""

from kgeditor.demo.server import serve

__all__ = ["serve"]
