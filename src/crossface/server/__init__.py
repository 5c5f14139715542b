"""A gallery or a model over HTTP: a JSON API and its pages. It needs the `serve` extra."""

from crossface.server.access import Access
from crossface.server.app import make_app, serve

__all__ = ["Access", "make_app", "serve"]
