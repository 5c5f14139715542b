"""What the server has done, as Prometheus metrics. They name nobody."""

import time
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crossface.files.atomic import StrPath
from crossface.log import Line, Log, Provenance


class CountingLog(Log):
    """A log that also counts its answers, whether or not it has a file."""

    def __init__(self, path: StrPath | None = None) -> None:
        super().__init__(path)
        self.registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "crossface", "registry": self.registry}
        self.seconds = Histogram("request_seconds", "Time to reply.", ["route", "status"], **own)
        self._answers = Counter("answers", "Searches and decisions.", ["action", "verdict"], **own)
        self._notes = Counter("noted_answers", "Answers that have a note.", ["code"], **own)
        # A share needs its numerator before the first such answer.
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


class Stopwatch:
    """Middleware that times each reply of the API."""

    def __init__(self, app: ASGIApp, seconds: Histogram) -> None:
        self._app = app
        self._seconds = seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def send_timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "name", "other")
                self._seconds.labels(route, message["status"]).observe(time.perf_counter() - start)
            await send(message)

        await self._app(scope, receive, send_timed)
