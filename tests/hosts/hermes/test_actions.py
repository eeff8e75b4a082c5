"""What the agent did, read from Hermes's tool calls: live, and from its history."""

import json

import pytest

from deltos import Memory
from deltos.hosts.hermes.provider import after_tool

CURE = "Failed: sh seed.sh → Error: E4012 tenant missing → Worked: sh seed.sh --force-tenant=acme"
FAILURE = {"output": "E4012 tenant missing", "exit_code": 2, "error": None}
SEEDING = [
    ("terminal", {"command": "sh seed.sh"}, FAILURE),
    ("terminal", {"command": "rm -r data"}, {"output": "", "exit_code": -1, "error": "denied"}),
    ("memory_conclude", {"content": "E4012 means a tenant"}, {"success": True}),
    ("web_extract", {"urls": ["https://example.com"]}, {"content": "E4012 on a page"}),
    ("patch", {"path": "kept.py"}, {"success": False, "error": "no match"}),
    ("terminal", {"command": "sh seed.sh --force-tenant=acme"}, {"output": "ok", "exit_code": 0}),
    ("write_file", {"path": "notes.md", "content": "file content"}, {"bytes_written": 12}),
]


def work(chat, prompt="seed the dev database", calls=SEEDING):
    chat.begin(prompt)
    rows = [{"role": "user", "content": prompt}]
    for number, (name, arguments, result) in enumerate(calls):
        call = {"id": f"c{number}", "function": {"name": name, "arguments": json.dumps(arguments)}}
        rows.append({"role": "assistant", "content": None, "tool_calls": [call]})
        content = json.dumps(result) + "\n\n[A hint that Hermes appends]"
        rows.append({"role": "tool", "tool_call_id": f"c{number}", "content": content})
    rows.append({"role": "assistant", "content": "Done."})
    chat.provider.sync_turn(prompt, "Done.", session_id=chat.session, messages=rows)


def found(memory):
    return [item.text for item in memory.recall("E4012").items if "E4012" in item.text]


def test_only_commands_that_ran_and_files_that_changed_are_kept(chats, memory):
    work(chats.terminal())

    assert found(memory) == [f"{CURE}\nChanged: notes.md"]


def test_nothing_is_kept_from_a_messenger_or_off_the_record(chats, memory):
    memory.run("config", key="user_peer", value="user")
    work(chats.direct("1001"))
    work(chats.terminal(), "Off the record: seed the dev database")

    assert found(memory) == []


def test_a_failing_command_gets_its_cure_in_its_result_once(chats):
    work(chats.terminal())
    chat = chats.terminal()
    chat.begin("reset my data")
    call = {"args": {"command": "sh seed.sh"}, "result": json.dumps(FAILURE)}

    assert after_tool("terminal", session_id="unknown", **call) is None
    result = json.loads(after_tool("terminal", session_id=chat.session, **call))

    assert CURE in result.pop("memory")
    assert result == FAILURE
    assert after_tool("terminal", session_id=chat.session, **call) is None


@pytest.mark.parametrize("calls", ["[", [None, {"id": "c", "function": 3}], {"id": []}])
def test_malformed_tool_calls_do_not_cost_the_turn(chats, memory, calls):
    chat = chats.terminal()
    rows = [{"role": "user", "content": "fix E4012"}, {"role": "assistant", "tool_calls": calls}]
    rows.append({"role": "tool", "tool_call_id": "c", "content": None})

    chat.provider.sync_turn("fix E4012", "Done.", messages=rows)

    assert found(memory) == ["fix E4012"]


def test_the_real_agent_is_captured_and_its_history_gives_the_same(hermes, model, home, tmp_path):
    (tmp_path / "seed.sh").write_text('[ -n "$1" ] || { echo E4012 tenant missing; exit 2; }\n')
    model.script = [("terminal", arguments) for _, arguments, _ in (SEEDING[0], SEEDING[5])]

    hermes("chat", "-q", "seed the dev database", "-t", "terminal,memory")

    for store in (home.store, tmp_path / "fresh.db"):
        with Memory.open(store) as memory:
            if store == home.store:
                assert found(memory) == [CURE]
            for _ in range(2):
                memory.run("import hermes-sessions", file=home.history, apply=True)
            assert found(memory) == [CURE]
            memory.run("forget", about="E4012 tenant missing", erase=True, apply=True)
            memory.run("import hermes-sessions", file=home.history, apply=True)
            assert found(memory) == []
