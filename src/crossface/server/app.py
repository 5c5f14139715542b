"""The application: the API, the pages, and errors as one line of JSON."""

from collections.abc import Awaitable, Callable
from importlib.resources import files

from fastapi import APIRouter, Depends, FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

import crossface
from crossface.errors import CrossfaceError, InputError
from crossface.gallery import Gallery, MismatchError
from crossface.gallery.catalog import UnknownSubjectError
from crossface.gallery.database import StorageError
from crossface.gallery.html_pages import render
from crossface.matcher import Matcher
from crossface.parallel import count_cores
from crossface.server import schemas
from crossface.server.access import Access, Guard
from crossface.server.advice import reword_error
from crossface.server.gallery_api import add_search_routes, add_subject_routes
from crossface.server.model_api import add_model_routes
from crossface.server.uploads import PixelBudget

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_STATUSES = {UnknownSubjectError: 404, MismatchError: 409, InputError: 422, CrossfaceError: 503}


def make_app(served: Gallery | Matcher, access: Access | None = None) -> FastAPI:
    """The ASGI application for a gallery, or for a model alone, which only verifies.

    By default it answers only to loopback names.
    """
    app = FastAPI(
        title="crossface",
        version=crossface.__version__,
        summary="Compare faces, and search and keep a gallery of them.",
        # FastAPI's own documentation pages load scripts from another site, and its telemetry
        # can be switched on from the environment.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={CrossfaceError: _explain, RequestValidationError: _explain_form},
    )
    app.include_router(_gallery_api(served) if isinstance(served, Gallery) else _model_api(served))
    for name, (content, kind) in _static_files(isinstance(served, Gallery)).items():
        app.add_route(f"/{name}", _sender(content, _MEDIA_TYPES[kind]), include_in_schema=False)
    app.add_middleware(Guard, access=access or Access())
    return app


def _router(*checks: Callable[[], object]) -> APIRouter:
    return APIRouter(
        prefix="/api",
        # This only describes the token. `Guard` enforces it, before any upload is read.
        dependencies=[Security(HTTPBearer(auto_error=False)), *map(Depends, checks)],
        responses={"4XX": {"model": schemas.Problem}, 503: {"model": schemas.Problem}},
        generate_unique_id_function=lambda route: route.name,
    )


def _model_api(matcher: Matcher) -> APIRouter:
    api = _router()

    @api.get("/health")
    def health() -> schemas.Health:
        """Describe the model."""
        return schemas.Health(views=list(matcher.views), trained=matcher.trained)

    add_model_routes(api, lambda: matcher, PixelBudget(count_cores()))
    return api


def _gallery_api(gallery: Gallery) -> APIRouter:
    def current_matcher() -> Matcher:
        try:
            return gallery.matcher
        except InputError as error:  # A file that was moved or damaged isn't the request's fault.
            raise StorageError(str(error)) from error

    api, budget = _router(current_matcher), PixelBudget(count_cores())

    @api.get("/health")
    def health() -> schemas.GalleryHealth:
        """Check that the gallery can be read, and count what it holds."""
        revision, views = str(gallery.path.stat().st_mtime_ns), list(gallery.matcher.views)
        return schemas.GalleryHealth(**vars(gallery.info()), views=views, revision=revision)

    add_search_routes(api, gallery, budget)
    add_subject_routes(api, gallery, budget)
    add_model_routes(api, current_matcher, budget)
    return api


def _static_files(has_gallery: bool) -> dict[str, tuple[bytes, str]]:
    """The contents and suffix of each page, script and style sheet, by its address."""
    shared_styles = files("crossface.gallery").joinpath("pages/candidates.css")
    found = {
        file.name: (file.read_bytes(), kind)
        for file in (shared_styles, *files("crossface.server").joinpath("page").iterdir())
        if (kind := file.name.rpartition(".")[2]) in ("css", "js")
    }
    for name, page in ("", "search" if has_gallery else "compare"), ("compare.html", "compare"):
        html = "".join(render("crossface.server", "page", f"{page}.html", page=page))
        found[name] = html.encode(), "html"
    return found


def _sender(content: bytes, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    async def send(_: Request) -> Response:
        return Response(content, media_type=media_type)

    return send


async def _explain(_: Request, error: CrossfaceError) -> Response:
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return JSONResponse({"detail": reword_error(str(error))}, status)


async def _explain_form(_: Request, error: RequestValidationError) -> Response:
    problems = (f"{problem['loc'][:2][-1]}: {problem['msg']}" for problem in error.errors())
    return JSONResponse({"detail": "; ".join(problems)}, 422)
