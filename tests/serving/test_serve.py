import asyncio
import base64
import io
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openpyxl
import pytest
from conftest import ROOT
from servers import begin_upload, events, held_up, post, serving, uploads_waiting, wait_until, worker_of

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
def start(model_file, tiny_encoder):
    def start(folder):
        options = ("--model", model_file, "--max-upload", 1, "--allow-host", "tenor.example")
        return serving(
            folder, *options, TENOR_CACHE=str(folder / "cache"), TENOR_MODELS=tiny_encoder.rpartition("/")[0]
        )

    return start


@pytest.fixture(scope="module")
def server(start, model_file):
    with start(model_file.parent) as running:
        running.cache = model_file.with_name("cache")
        yield running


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
        ({"json": {"text": "a"}, "params": {"transcriber": "some/folder"}}, 422, "--transcriber"),
        (
            {"files": {"file": ("a.csv", b"Review\ngood")}, "headers": {"tenor-interface": "page"}},
            422,
            "“Review” under",
        ),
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
    assert reply.status_code == status, reply.text
    assert cause in reply.json()["detail"]


def test_an_allowed_host_and_its_own_origin_pass(server):
    headers = {"host": "tenor.example", "origin": "https://tenor.example"}
    assert post(server, json={"text": "a"}, headers=headers).status_code == 200


def test_a_spreadsheets_cells_never_name_a_file_to_open(server):
    sheet = f"Review;audio\r\ngood;\r\n;{ROOT / 'examples/spoken.mp3'}\r\n".encode("utf-16")
    rows = post(server, files={"file": ("posts.csv", sheet)}, params={"text_column": "Review"}).json()
    assert [(row["label"], row["modalities"]) for row in rows] == [("positive", "text"), (None, "")]
    assert rows[1]["audio"].endswith("spoken.mp3")


def test_a_spreadsheets_labels_come_back_as_typed(server):
    reply = server.client.post("/v1/predict", files={"file": ("rows.csv", "text,label\ngood,positive\n")})
    assert reply.json()[0]["input_label"] == "positive"


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return {"file": ("book.xlsx", content.getvalue())}


def test_a_sheet_can_be_previewed_and_chosen_and_one_left_unread_is_noticed(server):
    files = workbook(Cover=[["Survey"]], Old=[["text"], ["good"]], New=[["n", "Comment"], [1, "bad bad"], [2, "bad"]])
    preview = server.client.post("/v1/preview", files=files, params={"sheet": "New"}).json()
    assert preview == {
        "sheets": ["Cover", "Old", "New"],
        "sheet": "New",
        "columns": ["n", "Comment"],
        "rows": [["1", "bad bad"], ["2", "bad"]],
        "text_column": "Comment",
        "is_certain": False,
    }
    (notice,) = json.loads(post(server, files=files).headers["tenor-notices"])
    assert notice.startswith("book.xlsx") and "New" in notice and "New" not in server.log.read_text()
    assert len(post(server, files=files, params={"sheet": "New", "text_column": "Comment"}).json()) == 2


def test_sentences_subtitles_and_summaries_are_offered(server):
    rows = post(server, json={"text": "Good. Bad.", "id": "a"}, params={"sentences": True}).json()
    assert [(row["id"], row["text"]) for row in rows] == [("a", "Good."), ("a", "Bad.")]
    cues = {
        "file": ("talk.vtt", "WEBVTT\n\n00:01.000 --> 00:02.000\n<v Al>good\n\n00:03.000 --> 00:04.000\n<v Bo>bad\n")
    }
    assert [(row["thread"], row["speaker"]) for row in post(server, files=cues).json()] == [
        ("talk.vtt", "Al"),
        ("talk.vtt", "Bo"),
    ]
    groups = server.client.post("/v1/summary", files=cues, params={"by": "speaker"}).json()
    assert [(group["speaker"], group["negative"]) for group in groups] == [("Al", 0), ("Bo", 1)]
    scores = {"file": ("s.csv", "score,label,when\n1,positive,2026-01-07\n2,positive,2026-01-08\n")}
    (week,) = server.client.post("/v1/summary", files=scores, params={"by": "week"}).json()
    assert (week["week"], week["count"], week["score"]) == ("2026-01-05", 2, 1.5)
    schema = server.client.get("/openapi.json").json()
    offered = {parameter["name"] for parameter in schema["paths"]["/v1/predict"]["post"]["parameters"]}
    assert {"sheet", "encoding", "sentences", "speakers", "language", "transcriber"} <= offered
    assert "confidence" in schema["components"]["schemas"]["Prediction"]["required"]


def test_a_stream_gives_progress_and_the_same_rows_and_ends_with_done_or_an_error(server):
    files = {"file": ("a.csv", "text\n" + "good\nbad\n" * 300)}
    told = events(server, files=files)
    assert (told[0]["event"], told[-1]["event"]) == ("queued", "done")
    assert [(e["done"], e["total"]) for e in told if e["event"] == "progress"] == [(0, 600), (256, 600), (512, 600)]
    assert [row for e in told if e["event"] == "rows" for row in e["rows"]] == post(server, files=files).json()
    last = events(server, files={"file": ("a.csv", "Review\ngood")})[-1]
    assert (last["event"], last["status"]) == ("error", 422) and "a.csv" in last["detail"]
    assert server.client.post("/v1/predict/stream", files={"file": ("a.pkl", "x")}).status_code == 415


@pytest.mark.parametrize(
    ("sent", "beginning"),
    [
        (b"2024;Text;Score\n-120;good;1,5\n", "2024;Text;Score;sentiment_score;sentiment_label;"),
        ("2024\tText\n007\tgood\n".encode("utf-16"), "\ufeff2024\tText\tscore\tlabel\t"),
    ],
)
def test_a_download_is_the_users_file_with_scores_to_its_right(server, sent, beginning):
    file = events(server, files={"file": ("mine.csv", sent)}, params={"download": True})[-2]
    header, row = base64.b64decode(file["content"]).decode().splitlines()
    assert file["name"] == "mine-scored.csv" and header.startswith(beginning), header
    assert row.startswith(("-120;good;1,5;", "007\tgood\t")) and ("." in row) == ("\t" in row), row


def test_a_report_is_made_from_rows_sent_back(server):
    rows = post(server, files={"file": ("a.csv", "team,text\n<b>,good\nweb,bad\n")}).json()
    page = server.client.post("/v1/report", json={"rows": rows}, params={"by": "team"})
    assert page.status_code == 200 and "&lt;b&gt;</bdi>" in page.text, page.text
    assert server.client.post("/v1/report", json={"rows": rows}, params={"by": "nobody"}).status_code == 422


def test_nothing_of_a_request_is_kept_or_logged_and_the_model_stays(server, model_file):
    def files():
        return {path for top in (server.scratch, server.cache) for path in top.rglob("*") if path.is_file()}

    before, at_start = (model_file.read_bytes(), post(server, json={"text": "good"}).json()), files()
    post(server, json={"text": SECRET}, params={"note": SECRET})
    assert post(server, files={"file": (f"{SECRET}.csv", f"text\n{SECRET}".encode())}).status_code == 200
    post(server, files={"file": (f"{SECRET}.mp4", SECRET.encode())})
    assert files() == at_start
    assert not [path for path in at_start if path.suffix in (".csv", ".xlsx", ".upload", ".sqlite")]
    assert "zebra" not in server.log.read_text()
    assert (model_file.read_bytes(), post(server, json={"text": "good"}).json()) == before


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


def test_stalled_uploads_hold_no_place_in_the_queue(server):
    stalled = [begin_upload(server, b"text\n" + b"good\n" * 1000, sent=200) for _ in range(20)]
    assert post(server, files={"file": ("a.csv", b"text\ngood")}).status_code == 200
    assert uploads_waiting(server) == 0
    for connection in stalled:
        connection.close()


@pytest.mark.parametrize("drips", [0, 1000])
def test_a_body_that_stalls_or_trickles_is_timed_out(model_file, drips):
    transport = httpx2.ASGITransport(create_app(tenor.load(model_file), Policy(patience=0.3)))

    async def body():
        yield b'{"text": "good"'
        for _ in range(drips):
            await asyncio.sleep(0.02)
            yield b" "
        yield b"}" if drips else await asyncio.Future()

    client = httpx2.AsyncClient(transport=transport, base_url="http://localhost")
    assert asyncio.run(client.post("/v1/predict", content=body())).status_code == 408


def test_a_full_queue_refuses_and_clients_that_leave_free_it_and_stop_their_work(server):
    sheet = {"file": ("a.csv", b"text\ngood")}
    with held_up(server) as worker:
        waiting = [begin_upload(server, path=path) for path in ("/v1/predict", "/v1/predict/stream") * 8]
        wait_until(lambda: uploads_waiting(server) == 16)
        refused = post(server, files=sheet)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        for connection in waiting:
            connection.close()
        wait_until(lambda: uploads_waiting(server) == 0 and not list(server.scratch.rglob("*.csv")))
        # It never got to hear that the work was abandoned, so it is replaced.
        wait_until(lambda: not worker.is_running())
    assert post(server, files=sheet).status_code == 200


def test_uploads_run_at_the_servers_priority_so_that_other_programs_cannot_starve_them(server):
    with held_up(server) as worker:
        assert worker.nice() == worker.parent().nice()


def test_abandoned_work_ends_early_and_leaves_the_next_request_its_own_rows(server):
    connection = begin_upload(server, b"text\n" + b"bad bad bad\n" * 10_000, path="/v1/predict/stream")
    reply = connection.getresponse()
    while json.loads(reply.readline())["event"] != "rows":
        pass
    reply.close()
    connection.close()
    assert [row["text"] for row in post(server, files={"file": ("a.csv", b"text\ngood")}).json()] == ["good"]


def test_a_killed_servers_uploads_go_at_the_next_start_and_sigterm_refuses_in_good_form(start, tmp_path):
    with start(tmp_path) as killed:
        abandoned = begin_upload(killed)
        wait_until(lambda: uploads_waiting(killed) == 1)
        killed.process.kill()
        killed.process.wait()
        abandoned.close()
        assert list(killed.scratch.rglob("*.csv"))
    with start(tmp_path) as server:
        assert not list(server.scratch.rglob("*.csv"))
        with held_up(server) as worker:
            half = begin_upload(server, b"text\n" + b"good\n" * 1000, sent=200)
            whole, streamed = begin_upload(server), begin_upload(server, path="/v1/predict/stream")
            wait_until(lambda: uploads_waiting(server) == 2)
            server.process.terminate()
            for reply in (half.getresponse(), whole.getresponse()):
                assert reply.status == 503 and "stopping" in json.load(reply)["detail"]
            assert json.loads(streamed.getresponse().readlines()[-1])["status"] == 503
            server.process.wait()
            assert not worker.is_running()
        assert len(server.log.read_text().splitlines()) == 1, server.log.read_text()
        assert not list(server.scratch.glob("tenor*"))


def test_it_refuses_to_start_without_its_models_encoder(model_file, fresh_cache, tmp_path):
    environment = os.environ | {"TENOR_MODELS": str(tmp_path)}
    command = [sys.executable, "-m", "tenor", "serve", "--port", "0", "--model", model_file]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert result.returncode == 2 and "TENOR_MODELS" in result.stderr, result.stderr


def test_waiting_requests_share_a_batch_and_a_full_queue_answers_429(model_file, monkeypatch):
    batches, gate, score = [], threading.Event(), lanes.scored_rows
    monkeypatch.setattr(lanes.QuickLane, "capacity", 8)
    monkeypatch.setattr(
        lanes, "scored_rows", lambda job, m: gate.wait() and (batches.append(len(job.rows)) or score(job, m))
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
    options = ["--checks", checks, "--max-examples", "20", "--request-timeout", "120", "--generation-deterministic"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", *options]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0 and "generated" in result.stdout, result.stdout[-4000:] + result.stderr[-2000:]
