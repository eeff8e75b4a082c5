"""A recording stand-in for RushDB's HTTP API, and for an embedding service, on loopback.

Its rules for indexes follow `platform/core/src/core/ai/ai.service.ts` in rush-db/rushdb.
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

KEY = "made-up-rushdb-key"


class RushStub:
    def __init__(self):
        self.records = []
        self.indexes = []
        #: Of the server's own embedding model, or `None` if it has none.
        self.dimensions = 8
        #: Each as (path, body).
        self.requests = []
        #: Given the path and the body, it may return a (status, answer) to use instead.
        self.interfere = lambda path, body: None
        self._ids = count(1)
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def held(self, label, field):
        return [record[field] for record in self.records if record["__label"] == label]

    def sent_to(self, path):
        return [body for where, body in self.requests if where == f"/api/v1{path}"]

    def answer(self, path, body):
        with self._lock:
            match path.removeprefix("/api/v1"):
                case "/records":
                    for each in body.get("vectors", ()):
                        named = each | {"sourceType": "external", "dimensions": len(each["vector"])}
                        if self._signature(named, body["label"]) not in self.indexes:
                            return 404, {"message": "No external embedding index found"}
                    data = self._upsert(body)
                case "/records/delete":
                    doomed = self._matching(body["labels"], body["where"])
                    self.records = [record for record in self.records if record not in doomed]
                    data = {"message": "deleted"}
                case "/ai/search":
                    if self._signature(body, body["labels"][0]) not in self.indexes:
                        return 404, {"message": "No embedding index found"}
                    data = self._search(body)
                case "/ai/indexes" if body:
                    return self._create_index(body)
                case "/ai/indexes":
                    data = self.indexes
                case "/embeddings":
                    data = [{"index": 0, "embedding": [0.5] * body["dimensions"]}]
                case _:
                    return 404, {"message": "no such route"}
        return 200, {"success": True, "data": data}

    def _signature(self, body, label):
        return {
            "label": label,
            "propertyName": body["propertyName"],
            "sourceType": "external" if body.get("external") else body.get("sourceType", "managed"),
            "similarityFunction": body.get("similarityFunction", "cosine"),
            "dimensions": body.get("dimensions")
            or len(body.get("queryVector", ()))
            or self.dimensions,
        }

    def _create_index(self, body):
        index = self._signature(body, body["label"])
        if not index["dimensions"]:
            return 422, {"message": "dimensions must be an integer between 1 and 4096"}
        if not any(index["propertyName"] in record for record in self.records):
            return 404, {"message": "Property does not exist in this project"}
        if index in self.indexes:
            return 409, {"message": "already exists"}
        self.indexes.append(index)
        return 201, {"success": True, "data": index}

    def _matching(self, labels, where):
        return [r for r in self.records if r["__label"] in labels and where.items() <= r.items()]

    def _upsert(self, body):
        data, label = body["data"], body["label"]
        found = self._matching([label], {key: data[key] for key in body["options"]["mergeBy"]})
        if not found:
            found.append({"__id": f"r{next(self._ids)}", "__label": label})
            self.records += found
        found[0].update(data)
        return found[0]

    def _search(self, body):
        asked = _words(body.get("query", ""))
        hits = [
            record | {"__score": 0.9}
            for record in self._matching(body["labels"], body["where"])
            if "queryVector" in body or asked & _words(str(record.get(body["propertyName"])))
        ]
        return hits[: body["limit"]]


def _words(text):
    return set(re.findall(r"\w{4,}", text.lower()))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        stub = self.server.stub
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        stub.requests.append((self.path, body))
        if self.headers.get("Authorization") != f"Bearer {KEY}":
            status, answer = 401, {"message": "Unauthorized"}
        else:
            status, answer = stub.interfere(self.path, body) or stub.answer(self.path, body)
        payload = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        try:
            self.send_response(status)
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)
        except ConnectionError:
            return  # The client has stopped waiting.

    do_GET = do_POST

    def log_message(self, *_):
        pass
