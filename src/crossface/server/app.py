"""The application: the API, the page, and errors as one line of JSON."""

from collections.abc import Awaitable, Callable
from importlib.resources import files

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

import crossface
from crossface.errors import CrossfaceError, InputError
from crossface.gallery import Gallery, MismatchError
from crossface.gallery.catalog import UnknownSubjectError
from crossface.server.access import Access, Guard
from crossface.server.api import make_api

_PAGE_FILES = {
    "/": ("crossface.server", "page/index.html", "text/html"),
    "/page.js": ("crossface.server", "page/page.js", "text/javascript"),
    "/page.css": ("crossface.server", "page/page.css", "text/css"),
    "/candidates.css": ("crossface.gallery", "pages/candidates.css", "text/css"),
}


def make_app(gallery: Gallery, access: Access | None = None) -> FastAPI:
    """The ASGI application for a gallery. By default it answers only to loopback names."""
    app = FastAPI(
        title="crossface",
        version=crossface.__version__,
        summary="Search and keep a gallery of faces.",
        # FastAPI's own documentation pages load scripts from another site, and its telemetry
        # can be switched on from the environment.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={CrossfaceError: _explain, RequestValidationError: _explain_form},
    )
    app.include_router(make_api(gallery))
    for address, (package, name, kind) in _PAGE_FILES.items():
        content = files(package).joinpath(name).read_bytes()
        app.add_route(address, _send_file(content, kind), include_in_schema=False)
    app.add_middleware(Guard, access=access or Access())
    return app


def _send_file(content: bytes, kind: str) -> Callable[[Request], Awaitable[Response]]:
    async def send(_: Request) -> Response:
        return Response(content, media_type=kind)

    return send


async def _explain(_: Request, error: CrossfaceError) -> Response:
    status = 422 if isinstance(error, InputError) else 503
    if isinstance(error, UnknownSubjectError):
        status = 404
    if isinstance(error, MismatchError):
        status = 409
    return JSONResponse({"detail": str(error).removeprefix("image 1: ")}, status)


async def _explain_form(_: Request, error: RequestValidationError) -> Response:
    problems = (f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors())
    return JSONResponse({"detail": "; ".join(problems)}, 422)
