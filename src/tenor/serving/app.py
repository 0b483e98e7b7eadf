"""The routes."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from tenor.api.model import Model
from tenor.serving.access import Guard, Policy, is_upload
from tenor.serving.jobs import Job, Options, Row, TooLarge
from tenor.serving.lanes import QUICK_SIZE, QuickLane, SlowLane, size_of
from tenor.serving.metrics import Measured, Metrics
from tenor.serving.schemas import MAX_FILES, Prediction, Refusal, Text, parse_texts, request_body
from tenor.serving.uploads import save_uploads, with_clients_names
from tenor.system.errors import PretrainedUnavailable, TenorError

_PAGE = Path(__file__).with_name("page")
_REFUSALS = {
    400: "The Host is not this server's, or the form is malformed.",
    401: "The token is missing or wrong.",
    403: "The Origin is another site.",
    413: "The request is past a limit.",
    415: "The file is of a kind that Tenor doesn't read.",
    422: "The input can't be read.",
    429: "The queue is full.",
}
# FastAPI would otherwise hand requests' details to any OpenTelemetry exporter that the environment names.
_NO_TELEMETRY: Any = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}


def _refusal(error: TenorError, names: dict[str, str]) -> HTTPException:
    status = 413 if isinstance(error, TooLarge) else 503 if isinstance(error, PretrainedUnavailable) else 422
    return HTTPException(status, with_clients_names(str(error), names))


def create_app(model: Model, policy: Policy) -> FastAPI:
    metrics, scratch = Metrics(), tempfile.TemporaryDirectory(prefix="tenor-")
    # The worker reads this copy, so replacing the user's file doesn't change what is served.
    model.save(copy := Path(scratch.name, "model.tenor"))
    quick, slow = QuickLane(metrics, model), SlowLane(metrics, copy, str(model.scorer.device))
    quick.warm_up()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with scratch:
            yield
            slow.close()

    app = FastAPI(
        title="Tenor",
        version=version("tenor"),
        lifespan=lifespan,
        telemetry=_NO_TELEMETRY,
        docs_url=None,  # these pages load scripts from elsewhere
        redoc_url=None,
    )
    app.add_middleware(Guard, policy=policy)
    app.add_middleware(Measured, metrics=metrics)
    secured = [Security(HTTPBearer(auto_error=False))] if policy.token else []

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        problem = error.errors()[0]
        return JSONResponse({"detail": f"{problem['loc'][-1]}: {problem['msg']}."}, 422)

    async def score_texts(request: Request, options: Options) -> list[Row] | Row:
        given = parse_texts(await request.body())
        texts = [given] if isinstance(given, Text) else given
        job = Job(options, [{"id": str(n if t.id is None else t.id), "text": t.text} for n, t in enumerate(texts, 1)])
        lane = quick if size_of(job) <= QUICK_SIZE else slow
        with lane.place():
            try:
                rows = await lane.run(job) if texts else []
            except TenorError as error:
                raise _refusal(error, {}) from None
        return rows[0] if isinstance(given, Text) else rows

    async def score_uploads(request: Request, options: Options) -> list[Row]:
        with slow.place(), tempfile.TemporaryDirectory(dir=scratch.name) as folder:
            async with request.form(max_files=MAX_FILES) as form:
                job, names = await asyncio.to_thread(save_uploads, form, Path(folder), options)
            try:
                rows = await slow.run(job)
            except TenorError as error:
                raise _refusal(error, names) from None
        for row in rows:
            row["error"] = row["error"] and with_clients_names(row["error"], names)
        if all(row["error"] for row in rows):
            raise HTTPException(422, rows[0]["error"])
        return rows

    @app.post(
        "/v1/predict",
        dependencies=secured,
        response_model=Prediction | list[Prediction],
        responses={status: {"model": Refusal, "description": cause} for status, cause in _REFUSALS.items()},
        openapi_extra={"requestBody": request_body()},
    )
    async def predict(
        request: Request,
        without: Annotated[list[str], Query(description="Modalities to ignore.")] = [],  # noqa: B006
        subsets: Annotated[bool, Query(description="Also score from every subset of the modalities.")] = False,
        text_column: Annotated[str | None, Query(description="A spreadsheet's column of texts.")] = None,
    ) -> Response:
        """One text gives one object. A list or an upload gives a list, with a row per segment of a long recording."""
        score = score_uploads if is_upload(request.headers) else score_texts
        reply = await score(request, Options(tuple(without), subsets, text_column))
        return Response(to_json(reply, inf_nan_mode="null", bytes_mode="base64"), media_type="application/json")

    @app.get("/v1/model", dependencies=secured)
    async def describe() -> dict[str, Any]:
        """The model, as `tenor inspect` describes it."""
        return {"modalities": model.modalities, **model.describe()}

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", dependencies=secured, response_class=Response)
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    @app.get("/page.js", include_in_schema=False)
    @app.get("/page.css", include_in_schema=False)
    async def page(request: Request) -> Response:
        return FileResponse(_PAGE / (request.scope["route"].path[1:] or "index.html"))

    return app
