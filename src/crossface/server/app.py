"""The application: the API, the pages, and errors as one line of JSON."""

from collections.abc import AsyncIterator, Awaitable, Callable
from importlib.resources import files

from fastapi import APIRouter, Depends, FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

import crossface
from crossface.errors import CrossfaceError, InputError, StorageError, unknown
from crossface.files.atomic import StrPath
from crossface.gallery import Gallery, MismatchError
from crossface.gallery.catalog import UnknownSubjectError
from crossface.gallery.html_pages import render
from crossface.log import Log, for_case
from crossface.matcher import Matcher
from crossface.parallel import count_cores
from crossface.server import schemas
from crossface.server.access import Access, Guard, refusal
from crossface.server.gallery_api import add_search_routes, add_subject_routes
from crossface.server.metrics import CountingLog, Stopwatch
from crossface.server.model_api import add_model_routes
from crossface.server.uploads import PixelBudget
from crossface.vision.images import image_name

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_LONGEST_CASE = 1000
_STATUSES = {UnknownSubjectError: 404, MismatchError: 409, InputError: 422, CrossfaceError: 503}


def make_app(
    served: Gallery | Matcher, access: Access | None = None, log: StrPath | None = None
) -> FastAPI:
    """The ASGI application for a gallery, or for a model alone, which only verifies.

    By default it answers only to loopback names. Without a `log`, a gallery keeps its own.
    """
    record = CountingLog(log or (served.log.path if isinstance(served, Gallery) else None))
    app = FastAPI(
        title="crossface",
        version=crossface.__version__,
        summary="Compare faces, and search and keep a gallery of them.",
        description="Any request may add `case`, a reference for its answer and for the log.",
        # FastAPI's own documentation pages load scripts from another site, and its telemetry
        # can be switched on from the environment.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={
            CrossfaceError: _explain,
            HTTPException: _refuse,
            RequestValidationError: _explain_form,
        },
    )
    if isinstance(served, Gallery):
        served.log = record
        app.include_router(_gallery_api(served))
    else:
        app.include_router(_model_api(served, record))

    @app.get("/livez", response_class=PlainTextResponse)
    async def livez() -> str:
        """Show that the process answers. It needs no token."""
        return "ok"

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """Counts and times, for Prometheus."""
        return Response(generate_latest(record.registry), media_type=CONTENT_TYPE_LATEST)

    for name, (content, kind) in _static_files(isinstance(served, Gallery)).items():
        app.add_route(f"/{name}", _sender(content, _MEDIA_TYPES[kind]), include_in_schema=False)
    app.add_middleware(Guard, access=access or Access())
    app.add_middleware(Stopwatch, seconds=record.seconds)
    return app


def _router(*checks: Callable[[], object]) -> APIRouter:
    return APIRouter(
        prefix="/api",
        # This only describes the token. `Guard` enforces it, before any upload is read.
        dependencies=[
            Security(HTTPBearer(auto_error=False)),
            Depends(_check_fields),
            *map(Depends, checks),
        ],
        responses={"4XX": {"model": schemas.Problem}, 503: {"model": schemas.Problem}},
        generate_unique_id_function=lambda route: route.name,
    )


async def _check_fields(request: Request) -> AsyncIterator[None]:
    """Refuse a field that the route lacks, or would look for elsewhere; and take the case."""
    form, takes = await request.form(), request.scope["route"].dependant
    for sent, fields in (form, takes.body_params), (request.query_params, takes.query_params):
        known = [*(each.alias for each in fields), "case"]
        for name in (each for each in sent if each not in known):
            raise unknown("field" if sent is form else "query field", name, known)
    case = form.get("case") or request.query_params.get("case")
    if not isinstance(case, str | None) or len(case or "") > _LONGEST_CASE:
        raise InputError(f"case is text of up to {_LONGEST_CASE} characters; shorten it")
    with for_case(case):
        yield


def _model_api(matcher: Matcher, log: Log) -> APIRouter:
    api = _router()

    @api.get("/health")
    def health() -> schemas.Health:
        """Describe the model."""
        return schemas.Health(views=list(matcher.views), trained=matcher.trained, may_change=False)

    add_model_routes(api, lambda: matcher, PixelBudget(count_cores()), log)
    return api


def _gallery_api(gallery: Gallery) -> APIRouter:
    def current_matcher() -> Matcher:
        try:
            return gallery.matcher
        except InputError as error:  # A file that was moved or damaged isn't the request's fault.
            raise StorageError(str(error)) from error

    api, budget = _router(current_matcher), PixelBudget(count_cores())

    @api.get("/health")
    def health(request: Request) -> schemas.GalleryHealth:
        """Check that the gallery can be read, and count what it holds."""
        return schemas.GalleryHealth(
            **vars(gallery.info()),
            views=list(gallery.matcher.views),
            revision=gallery.provenance().revision,
            may_change=request.state.may_change,
        )

    add_search_routes(api, gallery, budget)
    add_subject_routes(api, gallery, budget)
    add_model_routes(api, current_matcher, budget, gallery.log)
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
    # A request's only image needs no name.
    detail = schemas.for_client(error.code, str(error)).removeprefix(f"{image_name(b'', 0)}: ")
    return JSONResponse({"detail": detail, "code": error.code}, status)


async def _refuse(_: Request, error: HTTPException) -> Response:
    return refusal(error)


async def _explain_form(_: Request, error: RequestValidationError) -> Response:
    problems = (f"{problem['loc'][:2][-1]}: {problem['msg']}" for problem in error.errors())
    return JSONResponse({"detail": "; ".join(problems), "code": "bad-input"}, 422)
