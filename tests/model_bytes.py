"""Save and load a matcher without a file."""

from pathlib import Path

from crossface import Matcher
from crossface.matcher.matcher import matcher_of
from crossface.model import storage


def to_bytes(matcher):
    return storage.encode(matcher.model)


def from_bytes(data):
    return matcher_of(storage.decode(data, "the model", Path.cwd()), Matcher)


def reloaded(matcher):
    return from_bytes(to_bytes(matcher))
