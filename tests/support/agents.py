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
from typing import NamedTuple
from uuid import uuid4

ROOT = Path(__file__).parent.parent.parent
#: The namespace is empty, so the port is free.
PORT = 8642
URL = f"http://127.0.0.1:{PORT}"
ISOLATE = ["unshare", "--map-root-user", "--net"]
PROGRAMS = ROOT / ".cache" / "agents" / "node_modules" / ".bin"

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


GEMINI_SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
}
GEMINI_POLICY = """
[[rule]]
toolName = "run_shell_command"
commandPrefix = ["sh seed.sh"]
decision = "allow"
priority = 100
"""


class Recipe(NamedTuple):
    """How to run one agent against the scripted model. The prompt follows `command`."""

    package: str
    command: list[str]
    variables: dict[str, str]
    #: The files that it needs, by their paths in the user's home.
    files: dict[str, str]
    #: Its own flag for automation, which stands in for a person's approval of the hooks.
    trust: tuple[str, ...] = ()


RECIPES = {
    "codex": Recipe(
        "@openai/codex@0.177.3",
        ["codex", "exec", "--skip-git-repo-check"],
        {"STUB_API_KEY": "none"},
        {".codex/config.toml": CODEX_CONFIG},
        ("--dangerously-bypass-hook-trust",),
    ),
    "claude-code": Recipe(
        "@anthropic-ai/claude-code@2.1.358",
        ["claude", "--allowedTools=Bash(sh seed.sh*)", "-p"],
        {
            "ANTHROPIC_BASE_URL": URL,
            "ANTHROPIC_API_KEY": "none",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        },
        {},
    ),
    "gemini": Recipe(
        "@google/gemini-cli@0.72.0",
        ["gemini", "--skip-trust", "-m", "gemini-2.5-flash", "-p"],
        {"GOOGLE_GEMINI_BASE_URL": URL, "GEMINI_API_KEY": "none"},
        {
            ".gemini/settings.json": json.dumps(GEMINI_SETTINGS),
            ".gemini/policies/shop.toml": GEMINI_POLICY,
        },
    ),
}
#: Codex is always tested. The others are if they are installed beside it.
TESTED = [
    name
    for name, recipe in RECIPES.items()
    if name == "codex" or (PROGRAMS / recipe.command[0]).exists()
]


class RealAgent:
    """An agent's program from npm, with the user's home and a project in `folder`."""

    def __init__(self, name, folder):
        from .needs import missing

        self._recipe = recipe = RECIPES[name]
        if not (PROGRAMS / recipe.command[0]).exists():
            missing(f"install it: npm install --prefix .cache/agents {recipe.package}")
        if not shutil.which("unshare") or subprocess.call([*ISOLATE, "true"]):
            missing("install util-linux, and allow unprivileged user namespaces")
        self.home, self.project = folder / "user", folder / "shop"
        (self.project / ".git").mkdir(parents=True)
        for place, text in recipe.files.items():
            (self.home / place).parent.mkdir(parents=True, exist_ok=True)
            (self.home / place).write_text(text)
        #: The variables that name its folder, which Deltos has to be given too.
        self.folders = {
            "CODEX_HOME": str(self.home / ".codex"),
            "CLAUDE_CONFIG_DIR": str(self.home / ".claude"),
            "GEMINI_CLI_HOME": str(self.home),
        }

    def ask(self, prompt, *script, trusting=True):
        """Run one turn, and return the text of each request that the model received."""
        program, *flags = self._recipe.command
        command = [PROGRAMS / program, *flags, *self._recipe.trust * trusting, prompt]
        variables = self._recipe.variables | self.folders
        return run_isolated(command, script, self.home, self.project, variables)


def run_isolated(command, script, home, project, variables):
    """Run `command` against `script`, whose steps are replies or `{"run": command}`."""
    # None of the developer's own keys or settings for an agent may reach it.
    kept = ("PATH", "LANG", "TZ", "HERMES_HOME", "XDG_STATE_HOME", "DELTOS_")
    environment = {name: value for name, value in os.environ.items() if name.startswith(kept)}
    done = subprocess.run(
        [*ISOLATE, sys.executable, "-P", __file__, json.dumps(script), *command],
        env=environment | variables | {"HOME": str(home)},
        cwd=project,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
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


def _claude_events(step):
    if isinstance(step, str):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step}
    else:
        block = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": step["run"]})}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": uuid4().hex, "type": "message", "role": "assistant", "model": "stub"}
    reason = "end_turn" if isinstance(step, str) else "tool_use"
    return [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]


def _gemini_events(step):
    if isinstance(step, str):
        part = {"text": step}
    else:
        part = {"functionCall": {"name": "run_shell_command", "args": {"command": step["run"]}}}
    content = {"role": "model", "parts": [part]}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


def _stream(path, step):
    """Return a step as server-sent events, in the form of the API that `path` belongs to."""
    if path.startswith("/v1/messages"):
        events = _claude_events(step)
        return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
    events = _codex_events(step) if path == "/v1/responses" else _gemini_events(step)
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append(json.dumps(json.loads(request), ensure_ascii=False))
        step = self.server.script.pop(0) if self.server.script else "Noted."
        body = _stream(self.path, step).encode()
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
