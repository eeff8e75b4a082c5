"""A Honcho on loopback. It replays what a real 3.0.12 answered, and refuses whatever writes."""

import json
import random
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.features.importers.sources import SAMPLES

KEY = "workspace-key-0123456789"
ADMIN_KEY = "admin-key-0123456789"
DROP = "drop the connection"

_RECORDING = json.loads((SAMPLES / "honcho-v3-recorded.json").read_text("utf-8"))
_AUTH = {None: "none", f"Bearer {KEY}": "workspace", f"Bearer {ADMIN_KEY}": "admin"}
_READS = re.compile(
    r"""POST\ /v3/workspaces/[^/]+/(peers|sessions|conclusions|sessions/[^/]+/messages)/list
      | GET\ /v3/workspaces/[^/]+/(sessions/[^/]+/(peers|summaries)|peers/[^/]+/card)""",
    re.VERBOSE,
)


class HonchoServer:
    """`faults` are given first: `DROP`, or a status with headers and a body.

    `tables` replaces the recording for the routes that it names, such as `conclusions/list`.
    """

    def __init__(self):
        self.faults, self.tables, self.writes, self.keys = [], {}, [], []
        self._shuffler = random.Random(0)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.honcho = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, method, path, query, body, key):
        self.keys.append(key)
        if not _READS.fullmatch(f"{method} {path}"):
            self.writes.append((method, path))
            return 400, {}, {"detail": "this call may write"}
        if self.faults:
            return self.faults.pop(0)
        route = path.split("/", 4)[4]
        if route in self.tables:
            return 200, {}, self._page(self.tables[route], query, (body or {}).get("filters", {}))
        asked = method, path, query, body or {}, _AUTH.get(key, "garbage")
        for each in _RECORDING:
            recorded_query = {name: str(value) for name, value in each["query"].items()}
            if asked == (
                each["method"],
                each["path"],
                recorded_query,
                each["body"] or {},
                each["auth"],
            ):
                return each["status"], {}, each["response"]
        if self.tables:
            return 200, {}, self._page([], query, {})
        return 400, {}, {"detail": f"not in the recording: {asked}"}

    def _page(self, rows, query, filters):
        """Like PostgreSQL's, the order of rows with one time differs from query to query."""
        rows = [row for row in rows if _matches(row, filters)]
        if rows and "observer_id" in rows[0]:
            self._shuffler.shuffle(rows)
            rows.sort(key=lambda row: row["created_at"], reverse=query.get("reverse") != "true")
        page, size = int(query.get("page", 1)), int(query.get("size", 50))
        items = rows[(page - 1) * size : page * size]
        return {
            "items": items,
            "total": len(rows),
            "page": page,
            "size": size,
            "pages": -(-len(rows) // size),
        }


def _matches(row, filters):
    def holds(key, test):
        if key == "NOT":
            return not any(_matches(row, each) for each in test)
        if isinstance(test, dict):
            return row[key] in test["in"] if "in" in test else row[key] > test["gt"]
        return row[key] == test

    return all(holds(key, test) for key, test in filters.items())


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        url, sent = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        answer = self.server.honcho.answer(
            self.command,
            url.path,
            dict(parse_qsl(url.query)),
            json.loads(sent or "null"),
            self.headers["Authorization"],
        )
        if answer == DROP:
            return
        status, headers, body = answer
        data = body.encode() if isinstance(body, str) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def log_message(self, *_):
        pass
