"""The process that an agent starts for each event: `deltos hook AGENT`.

It always exits 0, since 2 would block the user's prompt, and so it does not use argparse. After a
successful tool call it appends one line to a file, and imports nothing else of Deltos.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence

from . import AGENTS, CodingAgent, text_at, value_at

WORK_ONLY = "--work-only"
#: No more of a command than this is read later.
_MAX_COMMAND_CHARS = 20_000
#: With one of these, a command's exit code may be that of its last part, as in `pytest | tail`.
_JOINERS = ("|", ";", "\n")
_SIGNS_OF_FAILURE = ("err", "fail", "fatal", "exception", "panic", "not found", "denied", "no such")
#: These spare pydantic a scan of every installed package, and numpy a pool of idle threads.
_QUICK_START = {"PYDANTIC_DISABLE_PLUGINS": "1", "OPENBLAS_NUM_THREADS": "1"}


class BadHookCall(Exception):
    """The hook's arguments or input are not what an agent should give it."""


class HookCall:
    """One event of one agent, and the store that it is for."""

    def __init__(self, agent: CodingAgent, store: str, event: object, *, work_only: bool) -> None:
        self.agent, self.store, self.event, self.work_only = agent, store, event, work_only
        self.event_name = text_at(event, "hook_event_name")
        self.session = text_at(event, "session_id")
        if self.event_name not in agent.events:
            name = self.event_name if self.event_name.isidentifier() else "?"
            raise BadHookCall(
                f"{agent.title} sent the event {name[:40]!r}, which Deltos does not use; "
                f"`deltos connect {agent.name} --apply` sets the right ones"
            )
        if not (self.session.strip() and self.session.isprintable() and len(self.session) <= 200):
            raise BadHookCall(f"the event from {agent.title} has no usable session_id")
        self.meaning = agent.events[self.event_name]
        is_plain = self.session.isascii() and self.session.replace("-", "").isalnum()
        key = self.session if is_plain else self.session.encode().hex()[-200:]
        stem = os.path.join(os.path.realpath(store) + ".spool", "open", f"{agent.name}-{key}")
        #: The conversation's turn in progress, and its tool calls. The second file exists only
        #: while those are to be kept.
        self.turn_file, self.calls_file = f"{stem}.turn", f"{stem}.calls"

    def append_call(self, call: dict[str, object]) -> None:
        """Add a tool call to the open turn. Calls may run at once, so it is a single write."""
        try:
            descriptor = os.open(self.calls_file, os.O_WRONLY | os.O_APPEND)
        except (FileNotFoundError, NotADirectoryError):
            return
        try:
            os.write(descriptor, f"\n{json.dumps(call)}".encode())
        finally:
            os.close(descriptor)


def is_hook(argv: Sequence[str]) -> bool:
    """Say whether a command line runs a hook, as opposed to asking for its help."""
    return _parse(argv)[0][:1] == ["hook"] and {"-h", "--help"}.isdisjoint(argv)


def main(argv: Sequence[str]) -> int:
    """Answer the event on standard input. A failure is left for `deltos status`."""
    words, store = _parse(argv)
    during = "the hook"
    for name, value in _QUICK_START.items():
        os.environ.setdefault(name, value)
    try:
        given = [word for word in words[1:] if word != WORK_ONLY]
        if len(given) != 1 or given[0] not in AGENTS:
            raise BadHookCall(f"usage: deltos [--db PATH] hook {'|'.join(AGENTS)} [{WORK_ONLY}]")
        agent = AGENTS[given[0]]
        during = f"the hook of {agent.title}"
        call = HookCall(agent, store, _read_event(), work_only=WORK_ONLY in words)
        if context := _after_tool(call) if call.meaning == "tool" else _with_store(call):
            output = {"hookEventName": call.event_name, "additionalContext": context}
            print(json.dumps({"hookSpecificOutput": output}), flush=True)
    except Exception as error:  # Nothing may break the user's prompt.
        try:
            from .conversation import report

            report(store, during, error)
        except Exception:  # Deltos's own dependencies are missing or broken.
            print(f"deltos: {during} failed: {error!r}", file=sys.stderr)
    return 0


def default_store() -> str:
    """Return the path of `Home.default().store`, whose module is too slow to load here."""
    home = os.path.expanduser(os.environ.get("HERMES_HOME", "").strip())
    if not home and sys.platform == "win32" and (local := os.environ.get("LOCALAPPDATA")):
        home = os.path.join(local, "hermes")
    home = home or os.path.join(os.path.expanduser("~"), ".hermes")
    return os.path.join(home, "plugin-data", "deltos", "memory.db")


def _parse(argv: Sequence[str]) -> tuple[list[str], str]:
    """Return the arguments other than `--db`, and the store."""
    words, store, remaining = [], "", iter(argv)
    for word in remaining:
        if word == "--db" or word.startswith("--db="):
            store = word[5:] or next(remaining, "")
        else:
            words.append(word)
    return words, os.path.expanduser(store) or default_store()


def _read_event() -> object:
    if sys.stdin is None or sys.stdin.isatty():
        raise BadHookCall("an agent runs this, with its event as JSON; see `deltos connect --help`")
    data = sys.stdin.buffer.read()
    try:
        event = json.loads(data.decode(json.detect_encoding(data), "replace"), strict=False)
    except (ValueError, RecursionError):
        event = None
    if not isinstance(event, dict):
        raise BadHookCall(
            "its input was not one JSON object" if data.strip() else "it had no input"
        )
    return event


def _after_tool(call: HookCall) -> str:
    agent, event = call.agent, call.event
    tool, arguments = text_at(event, "tool_name"), value_at(event, "tool_input")
    if tool != agent.shell_tool:
        if not (value_at(event, "error") or value_at(event, "tool_response", "error")):
            for path in agent.changed_files(tool, arguments):
                call.append_call({"file": path[:_MAX_COMMAND_CHARS]})
        return ""
    command = text_at(arguments, "command")[:_MAX_COMMAND_CHARS]
    output, code = agent.outcome(event)
    is_in_doubt = code is None or any(joiner in command for joiner in _JOINERS)
    if code or (is_in_doubt and any(map(output.lower().__contains__, _SIGNS_OF_FAILURE))):
        from ...text.actions import Action

        action = Action.ran(command, output, code)
        if action.succeeded is False:
            from .conversation import after_failure

            return after_failure(call, action)
    call.append_call({"command": command, "exit_code": code})
    return ""


def _with_store(call: HookCall) -> str:
    # A subagent's prompts are the model's, and its replies are not to the user.
    is_subagent = value_at(call.event, "agent_id")
    if is_subagent or (call.meaning == "compacted" and text_at(call.event, "source") != "compact"):
        return ""
    from .conversation import answer

    return answer(call)
