"""The application and its socket: the API, the pages, Prometheus metrics, and errors as JSON."""

import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import prometheus_client as prometheus
import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import crossface
from crossface.errors import CrossfaceError, InputError, StorageError, unknown
from crossface.features.networks import trial_faces
from crossface.features.records import describe_crop
from crossface.files import StrPath
from crossface.gallery import Gallery, MismatchError
from crossface.gallery.catalog import UnknownSubjectError
from crossface.html_pages import render
from crossface.log import Line, Log, Provenance, for_case
from crossface.matcher import Matcher
from crossface.model.storage import is_model_file
from crossface.parallel import count_cores, one_blas_thread
from crossface.server import schemas
from crossface.server.access import Access, Guard, PixelBudget, refusal
from crossface.server.routes import add_gallery_routes, add_model_routes
from crossface.vision.images import image_name

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript"}
_LONGEST_CASE = 1000
_STATUSES = {UnknownSubjectError: 404, MismatchError: 409, InputError: 422, CrossfaceError: 503}
_EXPLAINED = CrossfaceError, HTTPException, RequestValidationError
_SHUTDOWN_SECONDS = 3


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
        exception_handlers=dict.fromkeys(_EXPLAINED, _explain),
    )
    app.include_router(_api(served, record))

    @app.get("/livez", response_class=PlainTextResponse)
    async def livez() -> str:
        """Show that the process answers. It needs no token."""
        return "ok"

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """Counts and times, for Prometheus."""
        return Response(
            prometheus.generate_latest(record.registry), media_type=prometheus.CONTENT_TYPE_LATEST
        )

    # A route's name is its label in the metrics.
    for name, page in _pages(isinstance(served, Gallery)):
        app.routes.append(Route(f"/{name}", page, methods=["GET"], name="send"))
    app.add_middleware(Guard, access=access or Access())
    app.add_middleware(_stopwatch, seconds=record.seconds)
    return app


def _api(served: Gallery | Matcher, log: Log) -> APIRouter:
    def matcher() -> Matcher:
        try:
            return served.matcher if isinstance(served, Gallery) else served
        except InputError as error:  # A file that was moved or damaged isn't the request's fault.
            raise StorageError(str(error)) from error

    # This only describes the token. `Guard` enforces it, before any upload is read.
    token = Security(HTTPBearer(auto_error=False))
    api = APIRouter(
        prefix="/api",
        dependencies=[token, Depends(_check_fields), Depends(matcher)],
        responses={"4XX": {"model": schemas.Problem}, 503: {"model": schemas.Problem}},
        generate_unique_id_function=lambda route: route.name,
    )
    budget, gallery = PixelBudget(count_cores()), served if isinstance(served, Gallery) else None

    @api.get("/health", response_model=schemas.Health if gallery is None else schemas.GalleryHealth)
    def health(request: Request) -> Any:
        """Describe the model. Check that any gallery can be read, and count what it holds."""
        about = {"views": matcher().views, "trained": matcher().trained, "may_change": False}
        if gallery is None:
            return about
        state = {"revision": gallery.provenance().revision, "may_change": request.state.may_change}
        return about | vars(gallery.info()) | state

    if gallery is not None:
        gallery.log = log
        add_gallery_routes(api, gallery, budget)
    add_model_routes(api, matcher, budget, log)
    return api


async def _check_fields(request: Request) -> AsyncIterator[None]:
    """Refuse unknown or misplaced fields, and apply the request's `case`."""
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


def _pages(has_gallery: bool) -> Iterator[tuple[str, Response]]:
    """The address and reply of each page, script and style sheet."""
    folder = files("crossface").joinpath("pages")
    for file in (folder / "candidates.css", *(folder / "server").iterdir()):
        if media_type := _MEDIA_TYPES.get(Path(file.name).suffix):
            yield file.name, Response(file.read_bytes(), media_type=media_type)
    for name, page in ("", "search" if has_gallery else "compare"), ("compare.html", "compare"):
        yield name, HTMLResponse("".join(render(f"server/{page}.html", page=page)))


async def _explain(
    _: Request, error: CrossfaceError | HTTPException | RequestValidationError
) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error)
    if isinstance(error, RequestValidationError):
        problems = (f"{problem['loc'][:2][-1]}: {problem['msg']}" for problem in error.errors())
        return JSONResponse({"detail": "; ".join(problems), "code": "bad-input"}, 422)
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    # A request's only image needs no name.
    detail = schemas.for_client(error.code, str(error)).removeprefix(f"{image_name(b'', 0)}: ")
    return JSONResponse({"detail": detail, "code": error.code}, status)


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
        quiet: Any = {"access_log": False, "log_level": "warning", "server_header": False}
        settings = uvicorn.Config(
            app, ws="none", timeout_graceful_shutdown=_SHUTDOWN_SECONDS, **quiet
        )
        # Each request has one core, so more BLAS threads would only compete for it.
        with one_blas_thread:
            uvicorn.Server(settings).run([listener])


def _open(path: Path) -> Gallery | Matcher:
    served = Matcher.load(path) if path.is_file() and is_model_file(path) else Gallery(path)
    if isinstance(served, Gallery):
        served.preload()
    else:
        served.threshold()  # With no threshold, it could answer no request.
    model = (served.matcher if isinstance(served, Gallery) else served).model
    # Each network runs once, so that a missing one is reported when the server starts.
    if model.locator or isinstance(served, Matcher):
        model.image_locator().locate_all(trial_faces()[0], thorough=False)
        describe_crop(trial_faces()[0], [f for view in model.views for f in model.features(view)])
    return served


class CountingLog(Log):
    """A log that also counts its answers, whether or not it has a file."""

    def __init__(self, path: StrPath | None) -> None:
        super().__init__(path)
        self.registry = prometheus.CollectorRegistry()
        own: dict[str, Any] = {"namespace": "crossface", "registry": self.registry}
        self.seconds = prometheus.Histogram(
            "request_seconds", "Time to reply.", ["route", "status"], **own
        )
        self._answers = prometheus.Counter(
            "answers", "Searches and decisions.", ["action", "verdict"], **own
        )
        self._notes = prometheus.Counter(
            "noted_answers", "Answers that have a note.", ["code"], **own
        )
        # These start at 0, so that Prometheus can work out their shares from the start.
        self._notes.labels("unfamiliar")
        self._answers.labels("verify", "declined")

    def __bool__(self) -> bool:
        return True

    def write(self, action: str, provenance: Provenance, *lines: Line) -> None:
        super().write(action, provenance, *lines)
        for line in (each for each in lines if "verdict" in each):
            self._answers.labels(action, line["verdict"]).inc()
            for code in set(line.get("note_codes", ())):
                self._notes.labels(code).inc()


def _stopwatch(app: ASGIApp, seconds: prometheus.Histogram) -> ASGIApp:
    """Middleware that times each reply."""

    async def timed(scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def send_timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "name", "other")
                seconds.labels(route, message["status"]).observe(time.perf_counter() - start)
            await send(message)

        await app(scope, receive, send_timed)

    return timed
