"""What the routes share: from a request to a job, and through its lane."""

import json
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from tenor.api.model import Model
from tenor.serving.access import Policy, is_upload
from tenor.serving.jobs import Job, Task, carry_out
from tenor.serving.lanes import QUICK_SIZE, QuickLane, ReportLane, SlowLane, size_of
from tenor.serving.metrics import Metrics
from tenor.serving.readiness import check_ready
from tenor.serving.refusals import refusal, with_clients_names
from tenor.serving.schemas import MAX_FILES, StreamOptions, Text, parse_texts
from tenor.serving.scratch import Scratch
from tenor.serving.streaming import Emit, Event, as_json
from tenor.serving.uploads import with_uploads
from tenor.system.errors import TenorError, some_of

_MOST_NOTICE_BYTES = 3000  # proxies limit a reply's headers


class Service:
    def __init__(self, model: Model, policy: Policy) -> None:
        check_ready(model)
        self.policy, self.metrics, self.scratch = policy, Metrics(), Scratch()
        # The worker reads this copy, so replacing the user's file doesn't change what is served.
        model.save(copy := self.scratch.path / "model.tenor")
        self.quick, self.reports = QuickLane(self.metrics, model), ReportLane(self.metrics)
        self.slow = SlowLane(self.metrics, copy, str(model.scorer.device), self.scratch.uploads)

    def close(self) -> None:
        self.slow.close()
        self.scratch.close()

    def _transcriber(self, asked: str | None) -> str | None:
        """Only whoever starts the server can name weights to fetch or a folder to read."""
        offered = {alias: name for name in self.policy.transcribers for alias in (Path(name).name, name)}
        if asked and asked not in offered:
            others = some_of(Path(name).name for name in self.policy.transcribers) or "no other"
            raise HTTPException(422, f"This server offers {others}. To offer more, start it with --transcriber NAME.")
        return offered.get(asked or "")

    @asynccontextmanager
    async def job(self, request: Request, options: StreamOptions) -> AsyncIterator[Job]:
        """Its files last as long as this context. It takes no place in a queue until all of it has arrived."""
        options = options.model_copy(update={"transcriber": self._transcriber(options.transcriber)})
        job = Job(options, "page" if request.headers.get("tenor-interface") == "page" else "http")
        try:
            if not is_upload(request.headers):
                yield _with_texts(job, parse_texts(await request.body()))
                return
            self.slow.check_room()
            with tempfile.TemporaryDirectory(dir=self.scratch.uploads, ignore_cleanup_errors=True) as folder:
                async with request.form(max_files=MAX_FILES) as form:
                    job = await with_uploads(job, form, Path(folder))
                yield job
        except TenorError as error:
            raise refusal(error, job.names) from None

    def is_quick(self, job: Job) -> bool:
        return not job.names and size_of(job) <= QUICK_SIZE

    async def run(self, task: Task, job: Job, emit: Emit) -> None:
        def renaming(event: Event) -> None:
            is_notice = event["event"] == "notice"
            emit(event | {"detail": with_clients_names(event["detail"], job.names)} if is_notice else event)

        await (self.quick if self.is_quick(job) else self.slow).run(partial(carry_out, task, job), renaming)

    async def all_events(self, task: Task, job: Job) -> list[Event]:
        events: list[Event] = []
        await self.run(task, job, events.append)
        return events


def _with_texts(job: Job, given: list[Text] | Text) -> Job:
    texts = [given] if isinstance(given, Text) else given
    rows = [{"id": str(number if t.id is None else t.id), "text": t.text} for number, t in enumerate(texts, 1)]
    return replace(job, rows=rows, is_one_text=isinstance(given, Text))


def json_reply(value: object, events: list[Event]) -> Response:
    """Notices, such as that of a sheet left unread, go in a header as a JSON list."""
    notices = list(dict.fromkeys(event["detail"][:400] for event in events if event["event"] == "notice"))[:20]
    while len(header := json.dumps(notices)) > _MOST_NOTICE_BYTES:
        notices.pop()
    return Response(as_json(value), headers={"Tenor-Notices": header} if notices else {}, media_type="application/json")
