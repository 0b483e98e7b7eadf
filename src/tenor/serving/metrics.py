"""Prometheus metrics. Their labels are the server's own words, never a client's."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("tenor_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.seconds = Histogram("tenor_request_seconds", "Time to answer.", ["route"], registry=registry)
        self.waiting = Gauge("tenor_waiting_requests", "Requests queued or under way.", ["lane"], registry=registry)
        self.batches = Histogram(
            "tenor_batch_requests", "Requests scored together.", buckets=(1, 2, 4, 8, 16, 32, 64), registry=registry
        )


class Measured:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def noted(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                self.metrics.requests.labels(route, message["status"]).inc()
                self.metrics.seconds.labels(route).observe(time.perf_counter() - started)
            await send(message)

        await self.app(scope, receive, noted)
