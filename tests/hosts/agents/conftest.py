import io
import json
import sys
from itertools import count
from pathlib import Path

import pytest

from deltos.hosts.agents import AGENTS
from deltos.model.people import OPERATOR
from deltos.model.records import Kind
from deltos.runtime import incidents
from deltos.store.gate import Selection
from deltos.store.store import Store

RECORDINGS = Path(__file__).parent / "recordings"
FOLDERS = {"claude-code": "claude-code", "codex": "codex", "gemini": "gemini-cli"}


class Hooks:
    """Sends events to `deltos hook` in this process."""

    def __init__(self, cli, monkeypatch, home, project):
        self._cli, self._monkeypatch, self._home = cli, monkeypatch, home
        self.project = project
        self._numbers = count(1)

    def send(self, event, *arguments):
        """Return the context that the hook adds."""
        data = event if isinstance(event, bytes) else json.dumps(event).encode()
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        run = self._cli("hook", *arguments)
        assert run.code == 0
        assert not [each for each in self.failures() if "unexpected" in each]
        if not run.out:
            return ""
        output = json.loads(run.out)["hookSpecificOutput"]
        assert output["hookEventName"] == event["hook_event_name"]
        return output["additionalContext"]

    def failures(self):
        return [each.message for each in incidents.recent(self._home.store)]

    def transcript(self, agent):
        return RECORDINGS / FOLDERS[agent] / "transcript.jsonl"

    def replay(self, agent):
        """Send an agent's recorded events."""
        for line in (RECORDINGS / FOLDERS[agent] / "hook-inputs.jsonl").read_text().splitlines():
            self.send(json.loads(line) | {"transcript_path": str(self.transcript(agent))}, agent)

    def claude(self, *flags):
        return ClaudeSession(self, f"claude-{next(self._numbers)}", flags)


class ClaudeSession:
    def __init__(self, hooks, session, flags):
        self._hooks, self.id, self._flags = hooks, session, flags

    def event(self, name, **fields):
        common = {"session_id": self.id, "cwd": str(self._hooks.project), "hook_event_name": name}
        return self._hooks.send(common | fields, "claude-code", *self._flags)

    def prompt(self, text):
        return self.event("UserPromptSubmit", prompt=text)

    def run(self, command, output="", code=0):
        call = {"tool_name": "Bash", "tool_input": {"command": command}}
        if code:
            return self.event("PostToolUseFailure", error=f"Exit code {code}\n{output}", **call)
        return self.event("PostToolUse", tool_response={"stdout": output}, **call)

    def stop(self, reply="Done."):
        assert self.event("Stop", last_assistant_message=reply) == ""

    def say(self, text, reply="Noted."):
        given = self.prompt(text)
        self.stop(reply)
        return given


@pytest.fixture(params=list(AGENTS))
def agent(request):
    return request.param


@pytest.fixture
def hooks(cli, monkeypatch, home, tmp_path):
    (tmp_path / "shop" / ".git").mkdir(parents=True)
    return Hooks(cli, monkeypatch, home, tmp_path / "shop")


@pytest.fixture
def stored(home):
    """A function that returns the text of each message and record of actions, in order."""

    def texts():
        store = Store.open(home.store)
        with store.read(OPERATOR) as gate:
            found = gate.select(Selection(kinds=[Kind.MESSAGE], with_actions=True))
        store.close()
        return [record.text for record in found]

    return texts
