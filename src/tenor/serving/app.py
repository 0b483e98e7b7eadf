"""The routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Query, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from tenor.api.model import Model
from tenor.serving import jobs, schemas
from tenor.serving.access import Guard, Policy
from tenor.serving.exchange import Traffic
from tenor.serving.metrics import Measured
from tenor.serving.page_files import ASSETS, MEDIA_TYPES, index_html
from tenor.serving.refusals import CAUSES, refusal
from tenor.serving.reporting import report_of
from tenor.serving.schemas import StreamOptions
from tenor.serving.service import Service, json_reply
from tenor.serving.streaming import LINES_OF_JSON, Emit, Event, EventStream
from tenor.system.errors import TenorError

# FastAPI would otherwise hand requests' details to any OpenTelemetry exporter that the environment names.
_NO_TELEMETRY: Any = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}
_REFUSALS: Any = {status: {"model": schemas.Refusal, "description": cause} for status, cause in CAUSES.items()}


def _result(events: list[Event]) -> Any:
    return next(event["value"] for event in events if event["event"] == "result")


def _scoring_routes(service: Service, model: Model) -> APIRouter:
    routes = APIRouter(responses=_REFUSALS)

    @routes.post(
        "/v1/predict", response_model=schemas.Prediction | list[schemas.Prediction], openapi_extra=schemas.input_body()
    )
    async def predict(request: Request, options: Annotated[schemas.PredictOptions, Query()]) -> Response:
        """One text gives one object. A list, an upload or `sentences` gives a list, with a row per turn of a call."""
        async with service.job(request, StreamOptions.model_construct(**dict(options))) as job:
            if job.rows and service.is_quick(job) and not options.sentences:
                rows = await service.quick.score_together(job)
                return json_reply(rows[0] if job.is_one_text else rows, [])
            events = await service.all_events(jobs.score, job)
        rows = [row for event in events if event["event"] == "rows" for row in event["rows"]]
        # Only the slices in which someone spoke have a text.
        blank = dict.fromkeys(name for row in rows for name in row)
        rows = [blank | row for row in rows]
        return json_reply(rows[0] if job.is_one_text and not options.sentences else rows, events)

    @routes.post(
        "/v1/predict/stream",
        response_model=None,
        responses={200: {"content": {LINES_OF_JSON: {"itemSchema": schemas.StreamedEvent.model_json_schema()}}}},
        openapi_extra=schemas.input_body(),
    )
    async def stream(request: Request, options: Annotated[StreamOptions, Query()]) -> Response:
        """The same, as a line of JSON per event: the place in the queue, progress, and rows as they are scored."""

        async def produce(emit: Emit) -> None:
            async with service.job(request, options) as job:
                await service.run(jobs.score, job, emit)

        return EventStream(produce)

    @routes.post("/v1/summary", response_model=list[schemas.Group], openapi_extra=schemas.input_body())
    async def summary(request: Request, options: Annotated[schemas.SummaryOptions, Query()]) -> Response:
        """A row per group, from any input of /v1/predict or from a table of scores."""
        scoring = StreamOptions(**options.model_dump(exclude={"by", "time_column"}))
        async with service.job(request, scoring) as job:
            events = await service.all_events(partial(jobs.summarise, options.by, options.time_column), job)
        return json_reply(_result(events), events)

    @routes.post("/v1/preview", response_model=schemas.Preview, openapi_extra=schemas.input_body(takes_texts=False))
    async def preview(request: Request, options: Annotated[schemas.SheetOptions, Query()]) -> Response:
        """A spreadsheet's sheets, columns and first rows, to choose from."""
        async with service.job(request, StreamOptions(**options.model_dump())) as job:
            events = await service.all_events(jobs.preview, job)
        return json_reply(_result(events), events)

    @routes.post(
        "/v1/report",
        response_class=HTMLResponse,
        responses={
            200: {"content": {"text/csv": {}}},
            **{status: {"description": cause, "content": {"application/json": {}}} for status, cause in CAUSES.items()},
        },
        openapi_extra=schemas.scored_rows_body(),
    )
    async def report(request: Request, options: Annotated[schemas.ReportOptions, Query()]) -> Response:
        """The report of `tenor predict --report`, for rows that are scored already."""
        body = await request.body()
        with service.reports.place():
            try:
                return await service.reports.in_turn(
                    partial(report_of, body, options, model.label_range, service.scratch.uploads)
                )
            except TenorError as error:
                raise refusal(error, {}) from None

    return routes


def create_app(model: Model, policy: Policy) -> FastAPI:
    """`app.state.traffic.stop()` winds up the requests under way."""
    service, page = Service(model, policy), index_html(model, policy)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        try:
            yield
        finally:
            service.close()

    app = FastAPI(
        title="Tenor",
        version=version("tenor"),
        lifespan=lifespan,
        telemetry=_NO_TELEMETRY,
        docs_url=None,  # these pages load scripts from elsewhere
        redoc_url=None,
    )
    app.state.traffic = Traffic(service.slow.capacity * max(policy.max_upload_bytes, 64 << 20), policy.patience)
    app.add_middleware(Guard, policy=policy, traffic=app.state.traffic)
    app.add_middleware(Measured, metrics=service.metrics)
    secured = [Security(HTTPBearer(auto_error=False))] if policy.token else []
    app.include_router(_scoring_routes(service, model), dependencies=secured)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        problem = error.errors()[0]
        return JSONResponse({"detail": f"{problem['loc'][1]}: {problem['msg']}."}, 422)

    @app.get("/v1/model", dependencies=secured)
    async def describe() -> dict[str, Any]:
        """The model, as `tenor inspect` describes it."""
        return {"modalities": model.modalities, **model.describe()}

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", dependencies=secured, response_class=Response)
    async def prometheus() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def index() -> Response:
        return HTMLResponse(page)

    @app.get("/page/{name}", include_in_schema=False)
    async def asset(name: str) -> Response:
        if name not in ASSETS:
            raise HTTPException(404)
        return FileResponse(ASSETS[name], media_type=MEDIA_TYPES[ASSETS[name].suffix])

    return app
