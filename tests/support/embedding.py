"""A tiny ONNX model, and local servers that stand in for a model hub and an embedding service."""

import hashlib
import json
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

VOCABULARY = ["[UNK]", "ask", "keep", "query", "passage", ":", "cat", "dog", "fish"]


def tiny_model(**configs):
    """Return the files of a model in which each token's vector is one axis.

    Its weights are in a file of their own. `configs` adds JSON files, with `__` for `/`.
    """
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(VOCABULARY)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    configs = {"config": {}, "tokenizer_config": {"model_max_length": int(1e30)}} | configs
    return {
        "tokenizer.json": tokenizer.to_str().encode(),
        "onnx/model.onnx": _lookup_graph(len(VOCABULARY)),
        "onnx/model.onnx_data": np.eye(len(VOCABULARY), dtype="<f4").tobytes(),
    } | {f"{k.replace('__', '/')}.json": json.dumps(v).encode() for k, v in configs.items()}


def tokens_in(vector):
    """Return the tokens that a vector of the tiny model was pooled from."""
    return {VOCABULARY[i] for i in np.flatnonzero(vector)}


def _lookup_graph(size):
    """Encode `Gather(table, input_ids)` by the field numbers of onnx.proto."""
    float32, int64, external = 1, 7, 1

    def value(name, kind):
        return _message((1, name), (2, _message((1, _message((1, kind))))))

    node = _message((1, "table"), (1, "input_ids"), (2, "hidden"), (4, "Gather"))
    location = _message((1, "location"), (2, "model.onnx_data"))
    table = _message(
        (1, size), (1, size), (2, float32), (8, "table"), (13, location), (14, external)
    )
    ends = (11, value("input_ids", int64)), (12, value("hidden", float32))
    graph = _message((1, node), (2, "lookup"), (5, table), *ends)
    return _message((1, 8), (7, graph), (8, _message((2, 13))))


def _message(*fields):
    def varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    def encode(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        data = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(data)) + data

    return b"".join(encode(*each) for each in fields)


@contextmanager
def _serving(respond):
    """Serve `respond(path, body) -> (status, headers, bytes)` on this machine; yield the URL."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = respond(self.path, sent)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_GET = do_HEAD = do_POST = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class Hub:
    """A hub on which every repository holds `files`. Those in `broken` cannot be had just now."""

    def __init__(self, files):
        self.files, self.broken, self.paths = files, set(), []

    def serving(self):
        return _serving(self._respond)

    def _respond(self, path, _):
        self.paths.append(path)
        file, commit = path.partition("/resolve/main/")[2], {"X-Repo-Commit": "0" * 40}
        if file in self.broken:
            return 409, {}, b""
        if file not in self.files:
            return 404, commit | {"X-Error-Code": "EntryNotFound"}, b""
        body = self.files[file]
        return 200, commit | {"ETag": f'"{hashlib.sha1(body).hexdigest()}"'}, body


class EmbeddingService:
    """An OpenAI-compatible endpoint whose vectors count hashed words.

    `refuse(texts)` may return the status, headers and JSON body of an error.
    """

    def __init__(self):
        self.dimensions, self.refuse = 96, lambda texts: None
        self.requests, self.embedded = [], []

    def serving(self):
        return _serving(self._respond)

    def vector(self, text):
        axes = [zlib.crc32(word.encode()) % self.dimensions for word in text.lower().split()]
        return np.bincount(axes, minlength=self.dimensions).tolist()

    def _respond(self, _, sent):
        texts = json.loads(sent)["input"]
        self.requests.append(texts)
        if refusal := self.refuse(texts):
            status, headers, body = refusal
            return status, headers, json.dumps(body).encode()
        self.embedded += texts
        data = [{"index": i, "embedding": self.vector(text)} for i, text in enumerate(texts)]
        return 200, {}, json.dumps({"data": data}).encode()
