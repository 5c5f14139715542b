"""A gallery over HTTP: a JSON API and one page. It needs the `serve` extra."""

from crossface.server.access import Access
from crossface.server.app import make_app
from crossface.server.listening import serve

__all__ = ["Access", "make_app", "serve"]
