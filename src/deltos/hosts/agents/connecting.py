"""`deltos connect`, which puts Deltos's hooks into an agent's settings or takes them out."""

import difflib
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from ...model.errors import Forbidden, InvalidInput
from ...operations.base import Effect, Params, Positional, Previewed, RequestContext, operation
from ...store.files import write_atomically
from ...text.decoding import decode_strictly
from ...text.json_reader import JsonReader
from ...text.secrets import remove_secrets
from . import AGENTS, CodingAgent, hook, list_at, text_at
from .conversation import TIMEOUT_SECONDS

AgentName = Annotated[Literal["claude-code", "codex", "gemini"], Positional()]

_PACKAGE = Path(__file__).resolve().parents[2]
_OWN_COMMAND = re.compile(rf"\bdeltos\b.* hook (?:{'|'.join(AGENTS)})\b")
#: A string, or else a comment, which Gemini CLI allows in its settings.
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*+")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_WORK_ONLY_HELP = "Give it only what was said and done in repositories, and your rules"


class HookParams(Params):
    """The parameters of `hook`."""

    agent: AgentName = Field(description="Who is calling")
    work_only: bool = Field(False, description=_WORK_ONLY_HELP)


@operation("hook", Effect.WRITES)
def run_hook(ctx: RequestContext, params: HookParams) -> None:
    """Answer one event of a coding agent, which sends it as JSON on standard input.

    `deltos connect` has the agent run this. It always exits 0, and `status` shows its failures.
    """
    hook.main(_arguments(ctx.engine.path, params.agent, work_only=params.work_only))


class ConnectParams(Previewed):
    """The parameters of `connect`."""

    agent: AgentName = Field(description="The coding agent")
    work_only: bool | None = Field(None, description=_WORK_ONLY_HELP)
    remove: bool = Field(False, description="Take Deltos's hooks out again")


@dataclass(frozen=True, slots=True)
class AgentConnection:
    """The result of `connect`."""

    mode: str
    agent: str
    settings: Path
    connected: bool
    work_only: bool
    #: The change to the settings file, as a unified diff. It is empty if none is needed.
    diff: str
    #: What the agent's model provider is sent, and what the user has yet to do.
    notes: list[str]


@operation("connect", Effect.WRITES)
def connect(ctx: RequestContext, params: ConnectParams) -> AgentConnection:
    """Give a coding agent this memory, by adding hooks to its settings.

    Everything else in the settings is kept. The agent may still ask you to trust the hooks.
    """
    agent = AGENTS[params.agent]
    if params.apply and not params.remove and ctx.engine.host.is_agent_shell():
        raise Forbidden("this sends memory to another provider, so run it in your own terminal")
    path = Path(agent.home(), agent.settings_file)
    before = _read(path)
    settings = _parsed(before, path)
    earlier = list(_own_commands(settings))
    work_only = params.work_only
    if work_only is None:
        work_only = any(hook.WORK_ONLY in command for command in earlier)
        if params.apply and not (earlier or params.remove):
            work_only = ctx.confirm(f"{_disclosure(agent, work_only=False)}\nLimit it to work?")
    wanted = {}
    if not params.remove:
        command = _command(_arguments(ctx.engine.path, agent.name, work_only=work_only))
        wanted = {event: _group(agent, event, command) for event in agent.events}
    after = (
        _edited(before, settings, _with_hooks(settings, wanted)) if wanted or earlier else before
    )
    if params.apply and not params.remove:
        ctx.engine.store(create=True)
    if params.apply and after != before:
        if after.strip() == "{}" and not path.is_symlink():
            path.unlink()
        else:
            write_atomically(path, after)
    # No lines of context: the file may hold keys.
    diff = difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm="", n=0)
    return AgentConnection(
        mode=params.mode,
        agent=agent.name,
        settings=path,
        connected=not params.remove,
        work_only=work_only and not params.remove,
        diff=remove_secrets("\n".join(list(diff)[2:])),
        notes=_notes(agent, params, work_only=work_only),
    )


def _notes(agent: CodingAgent, params: ConnectParams, *, work_only: bool) -> list[str]:
    if params.remove:
        return [f"What Deltos has stored stays, as does what {agent.title}'s transcripts quote."]
    again = f"deltos connect {agent.name}"
    return [
        _disclosure(agent, work_only=work_only),
        f"To give it everything: `{again} --no-work-only --apply`."
        if work_only
        else f"To limit it to projects and rules, with nothing from messengers: `{again} "
        "--work-only --apply`.",
        f"Still to do{'' if params.apply else ' afterwards'}: {agent.approval}",
        f"`{again} --remove --apply` reverses this. `deltos import {agent.name}` brings in its "
        "earlier conversations.",
    ]


def _disclosure(agent: CodingAgent, *, work_only: bool) -> str:
    what = (
        "lines from conversations held in a repository, the commands run there, and the standing "
        "instructions that you gave at a terminal. Nothing from messengers is sent"
        if work_only
        else "your profile, which may tell of health and family, and lines from any conversation "
        "that you took part in, messengers and other people's words in groups included"
    )
    return (
        f"With your prompts, {agent.title} will send its model provider ({agent.provider}, unless "
        f"you chose another) {what}. Its transcripts keep a copy, which forgetting cannot reach."
    )


def _arguments(store: Path, agent: str, *, work_only: bool) -> list[str]:
    return ["--db", str(store), "hook", agent, *[hook.WORK_ONLY] * work_only]


def _command(arguments: list[str]) -> str:
    """Return the shell command that runs this copy of Deltos from any folder and environment.

    It runs in other people's repositories, so neither that folder nor PYTHONPATH may supply a
    module. It names no script, since Python exits 2 if one is gone, which would block every prompt.
    """
    python = [sys.executable, "-E", "-P"]
    where = [*python, "-c", "import deltos; print(deltos.__path__[0])"]
    found = subprocess.run(where, capture_output=True, text=True, errors="replace", check=False)
    if found.returncode == 0 and Path(found.stdout.strip()).resolve() == _PACKAGE:
        start = ["-m", "deltos"]
    else:  # It is the copy in Hermes's plugin folder.
        path = f"import sys; sys.path.insert(0, {json.dumps(str(_PACKAGE.parent))})"
        start = ["-c", f"{path}; from deltos.__main__ import main; del sys.path[0]; main()"]
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([*python, *start, *arguments])


def _group(agent: CodingAgent, event: str, command: str) -> dict[str, Any]:
    matchers = {
        "tool": f"^({'|'.join((agent.shell_tool, *agent.file_tools))})$",
        "compacted": "compact",
    }
    handler = {"type": "command", "command": command}
    matcher = matchers.get(agent.events[event])
    hooks = [handler | {"timeout": TIMEOUT_SECONDS * agent.timeout_units}]
    return {"matcher": matcher, "hooks": hooks} if matcher else {"hooks": hooks}


def _is_own(handler: object) -> bool:
    return _OWN_COMMAND.search(text_at(handler, "command")) is not None


def _own_commands(settings: dict[str, Any]) -> Iterator[str]:
    for groups in (settings.get("hooks") or {}).values():
        for handler in (each for group in list_at(groups) for each in list_at(group, "hooks")):
            if _is_own(handler):
                yield text_at(handler, "command")


def _with_hooks(settings: dict[str, Any], wanted: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return the value of `hooks` with Deltos's entries replaced by `wanted`."""
    hooks = dict(settings.get("hooks") or {})
    for event in dict.fromkeys([*hooks, *wanted]):
        groups = hooks.get(event) or []
        if event in wanted and not isinstance(groups, list):
            raise InvalidInput(f"hooks.{event} in the agent's settings must be a list; correct it")
        kept: list[object] = []
        for group in list_at(groups):
            handlers = list_at(group, "hooks")
            others = [handler for handler in handlers if not _is_own(handler)]
            if others == handlers or (group == wanted.get(event) and group not in kept):
                kept.append(group)  # Codex ties its trust to a hook's place as well.
            elif others and isinstance(group, dict):
                kept.append(group | {"hooks": others})
        if event in wanted and wanted[event] not in kept:
            kept.append(wanted[event])
        if kept:
            hooks[event] = kept
        elif list_at(groups):
            del hooks[event]
    return hooks


def _read(path: Path) -> str:
    try:
        data = path.read_bytes()
        text = decode_strictly(data)
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{path} is not UTF-8; save it so, and try again") from error
    return text.replace("\n", "\r\n") if b"\r\n" in data else text


def _without_comments(text: str) -> str:
    """Return `text` with its comments blanked, so that everything else keeps its place."""
    return _STRING_OR_COMMENT.sub(lambda m: m[1] or re.sub(r"[^\n]", " ", m[0]), text)


def _parsed(text: str, path: Path) -> dict[str, Any]:
    plain = _without_comments(text)
    settings = JsonReader(path, strict=True).value(plain) if plain.strip() else {}
    if not (isinstance(settings, dict) and isinstance(settings.get("hooks") or {}, dict)):
        raise InvalidInput(f'{path} must hold one JSON object, whose "hooks" is an object too')
    return settings


def _edited(text: str, settings: dict[str, Any], hooks: dict[str, Any]) -> str:
    """Return the file with a new value of `hooks`, or none. Nothing outside that value changes."""
    if hooks == settings.get("hooks"):
        return text
    newline = "\r\n" if "\r\n" in text else "\n"
    if not _without_comments(text).strip():
        text += newline * bool(text.strip()) + "{}" + newline
    plain = _without_comments(text)
    indent = found[1] if (found := re.search(r'\n([ \t]+)"', plain)) else "  "
    value = json.dumps(hooks, indent=indent, ensure_ascii=False).replace("\n", newline + indent)
    opening = plain.index("{") + 1
    members = list(_members(plain, opening))
    own = next((member for member in members if member[0] == "hooks"), None)
    if own is None:
        added = f'{newline}{indent}"hooks": {value}{"," if members else newline}'
        return text[:opening] + added + text[opening:]
    _, key, start, end = own
    if hooks:
        return text[:start] + value + text[end:]
    if own is not members[-1]:
        comma = plain.index(",", end)
        is_after_comment = "//" in text[text.rfind("\n", 0, len(text[:key].rstrip())) + 1 : key]
        head = text[:key] if is_after_comment else text[:key].rstrip()
        return head + text[end:comma] + text[comma + 1 :]
    if len(members) == 1:
        return text[:key] + text[end:] if plain != text else "{}" + newline
    comma = plain.rindex(",", 0, key)
    between = text[comma + 1 : key]
    return text[:comma] + (between if between.strip() else "") + text[end:]


def _members(plain: str, place: int) -> Iterator[tuple[str, int, int, int]]:
    """Yield each key of the valid object that opens before `place`: its start, and its value's."""
    decoder, token = json.JSONDecoder(), re.compile(r"[^\s,:]")
    while (key := token.search(plain, place)) and key[0] == '"':
        name, place = decoder.raw_decode(plain, key.start())
        value = token.search(plain, place)
        assert value is not None
        _, place = decoder.raw_decode(plain, value.start())
        yield name, key.start(), value.start(), place
