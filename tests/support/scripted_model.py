"""An OpenAI-compatible chat server on loopback that says what a test tells it to."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ScriptedModel:
    """`script` holds the next answers: a text, a `(tool, arguments)` pair, an HTTP status, or a
    function of the request that returns one of those. After them it answers with `default`."""

    def __init__(self):
        self.script = []
        self.default = "Noted."
        self.requests = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request):
        self.requests.append(request)
        step = self.script.pop(0) if self.script else self.default
        return step(request) if callable(step) else step

    def last_prompt(self):
        """The last user message of the last request, with whatever was injected into it."""
        return [m["content"] for m in self.requests[-1]["messages"] if m["role"] == "user"][-1]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(404, "application/json", "{}")

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.path.endswith("/chat/completions"):
            return self.do_GET()
        step = self.server.model.answer(request)
        if isinstance(step, int):
            return self._send(step, "application/json", '{"error": {"message": "scripted"}}')
        message, reason = {"role": "assistant", "content": step}, "stop"
        if isinstance(step, tuple):
            function = {"name": step[0], "arguments": json.dumps(step[1])}
            call = {"index": 0, "id": f"call_{id(step)}", "type": "function", "function": function}
            message, reason = (
                {"role": "assistant", "content": None, "tool_calls": [call]},
                "tool_calls",
            )
        key = "delta" if request.get("stream") else "message"
        body = json.dumps(
            {
                "id": "scripted",
                "object": "chat.completion.chunk" if key == "delta" else "chat.completion",
                "created": 0,
                "model": "fake",
                "choices": [{"index": 0, key: message, "finish_reason": reason}],
                "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
            }
        )
        if key == "delta":
            return self._send(200, "text/event-stream", f"data: {body}\n\ndata: [DONE]\n\n")
        return self._send(200, "application/json", body)

    def _send(self, status, kind, body):
        data = body.encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
