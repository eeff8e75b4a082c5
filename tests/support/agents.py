"""A real coding agent in a scratch home, with a scripted model and no network but loopback.

Each run happens in a network namespace of its own. The model has to listen inside it, so this
module is also the program that starts there: it serves the script and runs the agent.
"""

import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

ROOT = Path(__file__).parent.parent.parent
#: The namespace is empty, so the port is free.
PORT = 8642
URL = f"http://127.0.0.1:{PORT}"
ISOLATE = ["unshare", "--map-root-user", "--net"]
INSTALL_CODEX = "npm install --prefix .cache/agents @openai/codex@0.177.3"

CODEX_CONFIG = f"""
model = "stub-model"
model_provider = "stub"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ daemon_auto_start = false, plugins = false, apps = false }}

[model_providers.stub]
name = "stub"
base_url = "{URL}/v1"
wire_api = "responses"
env_key = "STUB_API_KEY"
request_max_retries = 0
stream_max_retries = 0
"""


class RealCodex:
    """The `codex` command from npm, with its home in `folder`."""

    def __init__(self, folder):
        from .needs import missing

        path = os.pathsep.join([str(ROOT / ".cache/agents/node_modules/.bin"), os.environ["PATH"]])
        self.program = shutil.which("codex", path=path)
        if not self.program:
            missing(f"install Codex CLI: {INSTALL_CODEX}")
        if not shutil.which("unshare") or subprocess.call([*ISOLATE, "true"]):
            missing("install util-linux, and allow unprivileged user namespaces")
        self.home, self.project = folder / "user", folder / "shop"
        (self.home / ".codex").mkdir(parents=True)
        (self.home / ".codex" / "config.toml").write_text(CODEX_CONFIG)
        (self.project / ".git").mkdir(parents=True)

    def ask(self, prompt, *script, trusting=True):
        """Run one turn, and return the text of each request that the model received.

        Codex skips a hook until a person approves it. Its own flag for automation stands in.
        """
        flags = ["--skip-git-repo-check", *["--dangerously-bypass-hook-trust"] * trusting]
        variables = {"STUB_API_KEY": "none", "CODEX_HOME": str(self.home / ".codex")}
        command = [self.program, "exec", *flags, "--sandbox", "danger-full-access", prompt]
        return run_isolated(command, script, self.home, self.project, variables)


def run_isolated(command, script, home, project, variables):
    """Run `command` against `script`, whose steps are replies or `{"run": command}`."""
    done = subprocess.run(
        [*ISOLATE, sys.executable, "-P", __file__, json.dumps(script), *command],
        env={**os.environ, "HOME": str(home), "NO_PROXY": "*", "no_proxy": "*", **variables},
        cwd=project,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def _codex_events(step):
    if isinstance(step, str):
        text = {"type": "output_text", "text": step}
        item = {"type": "message", "role": "assistant", "content": [text]}
    else:
        call = {"name": "exec_command", "arguments": json.dumps({"cmd": step["run"]})}
        item = {"type": "function_call", "call_id": uuid4().hex, **call}
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": uuid4().hex}},
    ]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append(json.dumps(json.loads(request), ensure_ascii=False))
        step = self.server.script.pop(0) if self.server.script else "Noted."
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in _codex_events(step)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _bring_loopback_up():
    set_flags, up = 0x8914, 0x1  # SIOCSIFFLAGS and IFF_UP; `ip` may not be installed
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))


def main(script, *command):
    _bring_loopback_up()
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
    server.script, server.requests = json.loads(script), []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    code = subprocess.call(command, stdout=sys.stderr)
    print(json.dumps(server.requests))
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
