"""Run the server on a socket."""

import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn

from crossface.datasets import Sample
from crossface.errors import InputError
from crossface.features.records import Record, extract
from crossface.features.trial_faces import trial_faces
from crossface.files.atomic import StrPath
from crossface.gallery import Gallery
from crossface.matcher import Matcher
from crossface.model.model import Model
from crossface.model.model_file import is_model_file
from crossface.parallel import one_blas_thread
from crossface.server.access import Access
from crossface.server.app import make_app
from crossface.vision.faces import Locator

_SHUTDOWN_SECONDS = 3


def serve(
    path: StrPath,
    host: str,
    port: int,
    access: Access,
    announce: Callable[[str], None],
    log: StrPath | None = None,
) -> None:
    """Serve a gallery or a model until interrupted. `announce` gets the address once it is open."""
    app = make_app(_open(Path(path)), access, log)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"can't listen on {host}, port {port} ({error.strerror}); change --host or --port"
        ) from error
    with listener, suppress(KeyboardInterrupt):
        # Connections inherit this. Without it, each reply waits 40 ms between its head and body.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        # No access log: a request's address can hold the name of someone being erased.
        settings = uvicorn.Config(
            app,
            access_log=False,
            log_level="warning",
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        # Each request has one core, so more BLAS threads would only compete for it.
        with one_blas_thread:
            uvicorn.Server(settings).run([listener])


def _open(path: Path) -> Gallery | Matcher:
    if path.is_file() and is_model_file(path):
        matcher = Matcher.load(path)
        matcher.threshold()  # With no threshold, it could answer no request.
        _load_networks(matcher.model)
        return matcher
    gallery = Gallery(path)
    gallery.preload()
    if gallery.matcher.model.locator:
        _load_networks(gallery.matcher.model)
    return gallery


def _load_networks(model: Model) -> None:
    """Run each network once, so that a missing one is reported when the server starts."""
    face, _ = trial_faces()
    model.image_locator().locate_all(face, thorough=False)
    features = [feature for view in model.views for feature in model.features(view)]
    extract(Locator("none", fast=True), [Record(Sample("a drawn face", face, "", ""))], features)
