"""Reading what the agent did from Hermes's tool calls, and answering a failure with its cure.

The agent's message list and state.db hold tool calls in the same shape, so both are read here.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...session.session import Session
from ...text.actions import Action
from ...text.messages import text_of

TERMINAL = "terminal"
_PATCHED = ("files_modified", "files_created", "files_deleted")
#: The exit code of a command that never started: it was blocked, or waits for approval.
_NOT_RUN = -1


def actions_in(rows: Iterable[Mapping[str, Any]], directory: str | None) -> Iterator[Action]:
    """Yield the commands and changed files in one turn's rows. Every other tool is passed over."""
    calls: dict[str, dict[str, Any]] = {}
    for row in rows:
        listed = _decoded(row.get("tool_calls"))
        for call in map(_object, listed if isinstance(listed, list) else ()):
            for key in filter(None, (call.get("id"), call.get("call_id"))):
                calls[str(key)] = _object(call.get("function")) or call
        if row.get("role") == "tool" and (function := calls.get(str(row.get("tool_call_id")))):
            arguments = _object(function.get("arguments"))
            yield from _actions(function.get("name"), arguments, row.get("content"), directory)


def with_cure(session: Session, arguments: object, result: object) -> str | None:
    """Return a failed command's result with its earlier cure added, or `None` to leave it alone."""
    failure = next(_actions(TERMINAL, _object(arguments), result, None), None)
    if failure and (line := session.cure(failure)):
        return json.dumps(_object(result) | {"memory": line}, ensure_ascii=False)
    return None


def _actions(
    tool: object, arguments: Mapping[str, Any], content: object, directory: str | None
) -> Iterator[Action]:
    if tool not in (TERMINAL, "write_file", "patch"):
        return
    text = text_of(content)
    result = _object(text)
    if tool == TERMINAL:
        code, command = result.get("exit_code"), text_of(arguments.get("command"))
        if code == _NOT_RUN or (result and not isinstance(code, int)):
            return
        if not result or arguments.get("background") or result.get("exit_code_meaning"):
            code = None  # Hermes has cut the result, or its code is not the command's verdict.
        yield Action.ran(command, text_of(result.get("output") or result.get("error")), code)
    elif result and not result.get("error") and result.get("success", True):
        listed = [result[key] for key in _PATCHED if isinstance(result.get(key), list)]
        paths = [path for each in listed for path in each] or [arguments.get("path")]
        yield from (Action.changed(path, directory) for path in paths if isinstance(path, str))


def _decoded(value: object) -> object:
    """Decode the JSON that a text starts with. Hermes appends hints and warnings to results."""
    if not isinstance(value, str):
        return value
    try:
        return json.JSONDecoder().raw_decode(value.lstrip())[0]
    except (ValueError, RecursionError):
        return None


def _object(value: object) -> dict[str, Any]:
    decoded = _decoded(value)
    return decoded if isinstance(decoded, dict) else {}
