import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from deltos import FileSink, HttpSink, errors


@pytest.fixture
def card(fact, manual):
    dossier = {"reviewer": "atelier", "status": "supported", "necessary_source_ids": [manual]}
    return {"facts": [fact()], "dossier": dossier}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        envelope = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.received.append((self.headers, envelope))
        hashed = sha256(envelope["body"].encode()).hexdigest()
        acknowledgement = json.dumps({"status": "received", "body_sha256": hashed}).encode()
        code, reply = self.server.answer(acknowledgement)
        self.send_response(code)
        self.send_header("Location", "/again")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.received, running.answer = [], lambda acknowledgement: (200, acknowledgement)
        running.url = f"http://127.0.0.1:{running.server_port}/cards"
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


def test_the_file_sink_appends_private_whole_lines(delivery, card, tmp_path):
    sink = FileSink(tmp_path / "new" / "out.jsonl")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: delivery.admit(card, sink), range(12)))
    lines = [json.loads(line) for line in sink.path.read_text("utf-8").split("\n") if line]
    assert {line["id"]: line["body"] for line in lines} == {
        result.envelope.id: result.envelope.body for result in results if result.delivered
    }
    assert (len(lines), sink.path.stat().st_mode & 0o777) == (12, 0o600)


def test_a_line_that_was_cut_short_does_not_spoil_the_next(delivery, card, tmp_path):
    (tmp_path / "out").write_text('{"id": "cut sh')
    result = delivery.admit(card, FileSink(tmp_path / "out"))
    assert json.loads((tmp_path / "out").read_bytes().splitlines()[1])["id"] == result.envelope.id


def test_a_file_that_cannot_be_written(delivery, card, tmp_path):
    with pytest.raises(errors.InvalidInput, match="is a folder"):
        FileSink(tmp_path)
    (tmp_path / "plain").touch()
    handoff = delivery.admit(card, FileSink(tmp_path / "plain" / "out")).handoff
    assert (handoff.status, handoff.reason) == ("unknown", "sink_exception")
    assert "plain" in handoff.detail


def test_the_http_sink_posts_the_envelope(cli, card, server, tmp_path, monkeypatch):
    monkeypatch.setenv("DELTOS_SINK_TOKEN", "made-up")
    (tmp_path / "request.json").write_text(json.dumps(card))
    result = cli.json("admit", tmp_path / "request.json", "--url", server.url)
    [(headers, envelope)] = server.received
    assert (result["handoff"]["status"], envelope) == ("acknowledged", result["envelope"])
    assert headers["Authorization"] == "Bearer made-up"
    assert headers["Idempotency-Key"] == envelope["id"]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (lambda ack: (500, ack), "sink_exception"),
        (lambda ack: (307, ack), "sink_exception"),
        (lambda ack: (200, b"<p>Thanks</p>"), "sink_ack_invalid"),
        (lambda ack: (200, ack + b" " * 70_000), "sink_ack_invalid"),
        (lambda ack: (200, ack[:-6] + b'zzzz"}'), "sink_hash_mismatch"),
    ],
)
def test_a_bad_answer_is_unknown_after_one_request(delivery, card, server, answer, reason):
    server.answer = answer
    handoff = delivery.admit(card, HttpSink(server.url)).handoff
    assert (handoff.status, handoff.reason, len(server.received)) == ("unknown", reason, 1)


def test_a_server_that_refuses_and_one_that_never_answers(delivery, card):
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        sink = HttpSink(f"http://127.0.0.1:{own.getsockname()[1]}/", timeout=0.2)
        assert delivery.admit(card, sink).handoff.reason == "sink_exception"
        own.listen()
        assert delivery.admit(card, sink).handoff.reason == "sink_timeout"


@pytest.mark.parametrize(
    "arguments",
    [
        {"url": "cards.example"},
        {"url": "file:///cards"},
        {"url": "http://cards.example:port/"},
        {"url": "http://cards.example/", "token": "two\nlines"},
    ],
)
def test_an_unusable_address_is_refused_when_the_sink_is_made(arguments):
    with pytest.raises(errors.InvalidInput):
        HttpSink(**arguments)
