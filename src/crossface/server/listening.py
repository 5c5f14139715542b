"""Run the server on a socket."""

import socket
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from crossface.errors import InputError
from crossface.files.atomic import StrPath
from crossface.gallery import Gallery
from crossface.parallel import one_blas_thread
from crossface.server.access import Access
from crossface.server.app import make_app

_SHUTDOWN_SECONDS = 3


def serve(
    path: StrPath, host: str, port: int, access: Access, announce: Callable[[str], None]
) -> None:
    """Serve a gallery until interrupted. `announce` is given the address once it is open."""
    gallery = Gallery(path)
    gallery.preload()
    app = make_app(gallery, access)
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
        # Requests have a core each, and BLAS's threads would only fight them for it.
        with one_blas_thread:
            uvicorn.Server(settings).run([listener])
