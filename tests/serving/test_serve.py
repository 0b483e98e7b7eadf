import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil
import pytest
from conftest import ROOT
from servers import serving, wait_until

import tenor
from tenor.serving import lanes
from tenor.serving.access import Policy
from tenor.serving.app import create_app

SECRET = "zebra crossing"


@pytest.fixture(scope="module")
def model_file(tiny_encoder, tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "model.tenor"
    tenor.train({"text": ["good", "bad"] * 20, "label": [1, -1] * 20}, text_encoder=tiny_encoder).save(path)
    return path


@pytest.fixture(scope="module")
def server(model_file, tiny_encoder):
    cache, encoders = model_file.with_name("cache"), tiny_encoder.rpartition("/")[0]
    options = ("--model", model_file, "--max-upload", 1, "--allow-host", "tenor.example")
    with serving(model_file.parent, *options, TENOR_CACHE=str(cache), TENOR_MODELS=encoders) as running:
        running.cache = cache
        yield running


def post(server, **request):
    return server.client.post("/v1/predict", **request)


def test_json_gives_the_fields_of_predict(server, model_file):
    expected = tenor.load(model_file).predict(text=["good", "bad", ""]).to_dicts()
    assert post(server, json={"text": "good"}).json() == expected[0]
    replies = post(server, json=[{"text": "good"}, {"text": "bad", "id": "b"}, {"text": ""}]).json()
    assert replies[:2] == [expected[0], expected[1] | {"id": "b"}]
    assert (replies[2]["score"], replies[2]["error"]) == (None, None)
    assert post(server, json=[]).json() == []
    long_list = post(server, json=[{"text": "bad"}] * 1000).json()
    assert [(row["id"], row["score"]) for row in long_list] == [(str(n + 1), expected[1]["score"]) for n in range(1000)]


def test_it_describes_itself(server):
    assert server.client.get("/healthz").json() == {"status": "ok"}
    assert server.client.get("/v1/model").json()["modalities"] == ["text"]
    post(server, json={"text": "good"})
    server.client.get("/secret-path")
    metrics = server.client.get("/metrics").text
    assert 'tenor_requests_total{route="/v1/predict",status="200"}' in metrics and "secret-path" not in metrics


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"content": b"{"}, 422, "Invalid JSON"),
        ({"content": b'{"text": "\\ud800"}'}, 422, "Invalid JSON"),
        ({"json": {"text": 3}}, 422, "text: Input should be a valid string"),
        ({"json": {"text": "a", "video": "clip.mp4"}}, 422, "video: Extra inputs"),
        ({"json": {"text": "a"}, "params": {"without": "smell"}}, 422, "'smell'"),
        ({"json": {"text": "a"}, "params": {"subsets": "perhaps"}}, 422, "subsets"),
        ({"json": {"text": "a" * 100_001}}, 413, "100000 characters"),
        ({"json": [{"text": ""}] * 10_001}, 413, "10000 items"),
        ({"content": b" " * (5 << 20)}, 413, "4 MB"),
        ({"content": iter([b" " * (1 << 20)] * 5)}, 413, "4 MB"),
        ({"files": {"file": ("a.mp4", bytes(2 << 20))}}, 413, "1 MB"),
        ({"files": {"file": ("a.csv", b"text\n" + b"a\n" * 10_001)}}, 413, "a.csv has 10,001 rows"),
        ({"files": {"file": ("a.pkl", b"x")}}, 415, "a.pkl is not a video"),
        ({"files": {"video": (None, b"clip.mp4")}}, 422, "Paths and URLs are not taken"),
        ({"files": {"file": ("../a.mp4", b"no video")}}, 422, "Could not read a.mp4: it is damaged"),
        ({"files": {"file": ("a.csv", b"id,Review\n1,good")}}, 422, "text_column=Review"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data; boundary=b"}}, 400, "multipart"),
        ({"json": {"text": "a"}, "headers": {"host": "elsewhere.example"}}, 400, "--allow-host"),
        ({"json": {"text": "a"}, "headers": {"origin": "http://elsewhere.example"}}, 403, "Origin"),
        ({"json": {"text": "a"}, "headers": {"origin": "null"}}, 403, "Origin"),
    ],
)
def test_bad_requests_are_refused_with_their_cause(server, request_, status, cause):
    reply = post(server, **request_)
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text


def test_an_allowed_host_and_its_own_origin_pass(server):
    headers = {"host": "tenor.example", "origin": "https://tenor.example"}
    assert post(server, json={"text": "a"}, headers=headers).status_code == 200


def test_a_spreadsheets_cells_never_name_a_file_to_open(server):
    sheet = f"Review;audio\r\ngood;\r\n;{ROOT / 'examples/spoken.mp3'}\r\n".encode("utf-16")
    rows = post(server, files={"file": ("posts.csv", sheet)}, params={"text_column": "Review"}).json()
    assert [(row["label"], row["text"]) for row in rows] == [("positive", "good"), (None, None)]
    assert rows[1]["input_audio"].endswith("spoken.mp3")


def test_a_spreadsheets_labels_come_back_as_typed(server):
    reply = server.client.post("/v1/predict", files={"file": ("rows.csv", "text,label\ngood,positive\n")})
    assert reply.json()[0]["input_label"] == "positive"


def test_nothing_of_a_request_is_kept_or_logged_and_the_model_stays(server, model_file):
    before = model_file.read_bytes(), post(server, json={"text": "good"}).json()
    post(server, json={"text": SECRET}, params={"note": SECRET})
    assert post(server, files={"file": (f"{SECRET}.csv", f"text\n{SECRET}".encode())}).status_code == 200
    post(server, files={"file": (f"{SECRET}.mp4", SECRET.encode())})
    kept = [path.name for folder in (server.scratch, server.cache) for path in folder.rglob("*") if path.is_file()]
    assert kept == ["model.tenor"]
    assert "zebra" not in server.log.read_text()
    assert (model_file.read_bytes(), post(server, json={"text": "good"}).json()) == before


def worker_of(server):
    return next(p for p in psutil.Process(server.process.pid).children() if "spawn_main" in " ".join(p.cmdline()))


def test_texts_are_answered_while_an_upload_is_stuck_and_a_dead_worker_is_replaced(server):
    sheet = {"file": ("a.csv", b"text\ngood")}
    assert post(server, files=sheet).status_code == 200
    worker = worker_of(server)
    worker.suspend()
    with ThreadPoolExecutor() as pool:
        upload = pool.submit(post, server, files=sheet)
        wait_until(lambda: 'tenor_waiting_requests{lane="upload"} 1' in server.client.get("/metrics").text)
        assert post(server, json={"text": "bad"}).json()["label"] == "negative" and not upload.done()
        worker.kill()
        assert upload.result().status_code in (200, 422)
    assert post(server, files=sheet).json()[0]["label"] == "positive"


def test_waiting_requests_share_a_batch_and_a_full_queue_answers_429(model_file, monkeypatch):
    batches, gate, run_job = [], threading.Event(), lanes.run_job
    monkeypatch.setattr(lanes.QuickLane, "capacity", 8)
    monkeypatch.setattr(
        lanes, "run_job", lambda m, job: gate.wait() and (batches.append(len(job.rows)) or run_job(m, job))
    )
    transport = httpx2.ASGITransport(create_app(tenor.load(model_file), Policy()))
    texts = ["good", "bad", "bad"] * 3

    async def flood():
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
            tasks = [asyncio.create_task(client.post("/v1/predict", json={"text": text})) for text in texts]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            gate.set()
            return await asyncio.gather(*tasks)

    replies = asyncio.run(flood())
    assert sorted(reply.status_code for reply in replies) == [200] * 8 + [429]
    assert sum(batches) == 8 and len(batches) <= 2
    assert all(r.json()["text"] == text for r, text in zip(replies, texts, strict=True) if r.status_code == 200)


def test_the_token_guards_all_but_the_page_and_the_health_check(model_file):
    transport = httpx2.ASGITransport(create_app(tenor.load(model_file), Policy(is_loopback=False, token="s3cret")))

    def status(path, host="192.0.2.1:8000", **headers):
        client = httpx2.AsyncClient(transport=transport, base_url=f"http://{host}")
        return asyncio.run(client.get(path, headers=headers)).status_code

    for path in ("/v1/model", "/metrics", "/openapi.json"):
        assert [status(path, authorization=given) for given in ("", "Bearer no", "Bearer s3cret")] == [401, 401, 200]
    assert [status("/"), status("/healthz"), status("/", host="elsewhere.example")] == [200, 200, 400]


def test_an_open_address_needs_a_token_and_a_taken_port_is_named(cli, server):
    assert "needs a token" in cli("serve", "--host", "0.0.0.0")[2]
    assert "Could not listen" in cli("serve", "--port", server.url.rpartition(":")[2])[2]


def test_schemathesis_finds_no_server_error(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    options = ["--checks", checks, "--max-examples", "60", "--request-timeout", "120", "--generation-deterministic"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", *options]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0 and "generated" in result.stdout, result.stdout[-4000:] + result.stderr[-2000:]
