"""Importing the agents' transcripts and memory files."""

import json
import os
from pathlib import Path

import pytest

from deltos.hosts.agents import AGENTS, transcripts

PLACES = {
    "claude-code": "projects/-shop/one.jsonl",
    "codex": "sessions/2026/12/25/rollout-2026-12-25T15-59-08-one.jsonl",
    "gemini": "tmp/shop/chats/session-2026-12-25T15-59-one.jsonl",
}
FIRST = "The shop closes on Mondays. Please run a quick check."
SECOND = "Now check the folder called nope."


def put(agent, text, place=None):
    path = Path(AGENTS[agent].home(), place or PLACES[agent])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def claude_line(kind, content, **more):
    common = {"sessionId": "s", "timestamp": "2026-12-25T10:00:00Z", "entrypoint": "cli"}
    return json.dumps(common | {"type": kind, "message": {"content": content}} | more)


def test_a_recording_gives_its_turns_and_no_injected_context(cli, hooks, agent, stored):
    put(agent, hooks.transcript(agent).read_text())

    cli.json("import", agent, "--apply")
    report = cli("import", agent, "--apply").out

    assert stored()[::2] == [FIRST, SECOND] and len(stored()) == 4
    assert "green tea" not in str(stored()) and "till" not in str(stored())
    assert "nothing new" in report and "unknown" not in report
    authors = {message["peer_id"] for message in cli.json("messages")}
    assert authors == {"ai", "user" if agent == "gemini" else "automation"}


def test_commands_are_recovered_with_their_errors(cli, hooks, agent, stored):
    put(agent, hooks.transcript(agent).read_text().replace("ls nope", "make nope"))

    cli.json("import", agent, "--apply")

    assert stored()[-1].startswith("Failed: make nope → Error: ls: cannot access 'nope'")


def test_what_a_hook_captured_or_was_forgotten_does_not_arrive(cli, hooks, agent, stored):
    hooks.replay(agent)
    cli.json("forget", "the shop closes on Mondays", "--erase", "--apply")
    before = stored()

    cli.json("import", agent, hooks.transcript(agent), "--apply")

    assert stored() == before and SECOND in before and "Mondays" not in str(before)


def test_a_turn_off_the_record_does_not_arrive(cli, hooks, agent, stored):
    put(agent, hooks.transcript(agent).read_text().replace(FIRST, f"Off the record: {FIRST}"))

    cli.json("import", agent, "--apply")

    assert stored()[0] == SECOND and "Mondays" not in str(stored())


def test_unknown_cut_and_huge_lines_are_counted(cli, hooks, agent, stored):
    head, *rest = hooks.transcript(agent).read_text().splitlines()
    odd = ['{"type": "hologram"}', "x" * 50_000_000, "[1]"]
    put(agent, "\n".join([head, *odd, *rest, '{"type": "user", "mess']))

    printed = " ".join(cli("import", agent, "--apply").out.split())

    assert len(stored()) == 4
    assert "1 lines of the unknown type 'hologram'" in printed
    assert "1 lines of more than 16,777,216" in printed and "2 lines that are cut off" in printed


@pytest.mark.parametrize("data", ["A", '"', "\\", "é"])
@pytest.mark.parametrize("shift", [0, 1])
def test_a_prompt_with_a_huge_attachment_keeps_its_words_and_its_reply(
    cli, stored, monkeypatch, data, shift
):
    monkeypatch.setattr(transcripts, "MAX_LINE_CHARS", 2000)
    monkeypatch.setattr(transcripts, "_END_CHARS", 500 + shift)
    said = [{"type": "text", "text": "What is this?"}, {"type": "image", "data": data * 9000}]
    turns = [("user", "Hi."), ("assistant", "Hello."), ("user", said), ("assistant", "A bee.")]
    put("claude-code", "\n".join(claude_line(*each) for each in turns))

    printed = " ".join(cli("import", "claude-code", "--apply").out.split())

    assert stored() == ["Hi.", "Hello.", "What is this?", "A bee."]
    assert "1 middles of lines" in printed


def test_the_reply_to_a_picture_is_not_joined_to_the_turn_before(cli, stored):
    turns = [("user", "Hi."), ("gemini", "Hello."), ("user", [{"inlineData": {}}])]
    rows = [
        {"id": f"m{n}", "timestamp": "2026-01-01", "type": kind, "content": content}
        for n, (kind, content) in enumerate([*turns, ("gemini", "A bee.")])
    ]
    put("gemini", "\n".join(map(json.dumps, [{"kind": "main", "sessionId": "s"}, *rows])))

    assert "unknown" not in cli("import", "gemini", "--apply").out
    assert stored() == ["Hi.", "Hello.", "A bee."]


def test_a_fork_does_not_repeat_its_parent(cli, hooks, stored):
    text = hooks.transcript("claude-code").read_text()
    os.utime(put("claude-code", text), (0, 0))
    put("claude-code", text.replace("7a41e883-", "00000000-"), "projects/-shop/fork.jsonl")

    cli.json("import", "claude-code", "--apply")

    assert len(stored()) == 4


def test_only_what_was_typed_and_stands_is_taken_from_claude_code(cli, stored):
    lines = [
        claude_line("user", "<command-name>/model</command-name>"),
        claude_line("user", "<local-command-stdout>Set</local-command-stdout>"),
        claude_line("user", "A summary.", isCompactSummary=True),
        claude_line("user", "A subagent's task.", isSidechain=True),
        claude_line("user", "Rewound.", parentUuid="p"),
        claude_line("assistant", [{"type": "text", "text": "Rewound too."}]),
        claude_line("user", "Kept.<system-reminder>Be good.</system-reminder>", parentUuid="p"),
        claude_line("user", "<command-name>/fix</command-name><command-args>a<b</command-args>"),
        claude_line("user", "The command's own text.", isMeta=True),
        claude_line("assistant", [{"type": "thinking", "thinking": "Hm."}, {"text": "Fixed."}]),
    ]
    put("claude-code", "\n".join(lines))

    cli.json("import", "claude-code", "--apply")

    assert stored() == ["Kept.", "/fix a<b", "Fixed."]


def test_codex_s_older_history_mode_is_read(cli, stored):
    call = {"call_id": "c", "arguments": json.dumps({"command": ["bash", "-lc", "make all"]})}
    lines = [
        ("session_meta", {"id": "s", "source": "cli"}),
        ("event_msg", {"type": "user_message", "message": "Build it."}),
        ("response_item", {"type": "function_call", **call}),
        (
            "response_item",
            {"type": "function_call_output", "call_id": "c", "output": "Exit code: 0"},
        ),
        ("event_msg", {"type": "agent_message", "message": "Built."}),
        ("event_msg", {"type": "user_message", "message": "Undone."}),
        ("event_msg", {"type": "thread_rolled_back", "num_turns": 1}),
    ]
    rows = ({"timestamp": "2026-01-01", "type": kind, "payload": body} for kind, body in lines)
    put("codex", "\n".join(map(json.dumps, rows)))

    cli.json("import", "codex", "--apply")

    assert stored() == ["Build it.", "Built.", "Worked: make all"]


def test_gemini_s_rewinds_and_older_documents_are_read(cli, hooks, stored):
    rewind = '{"$rewindTo": "450f226b-e0a9-423e-96c5-6521ef45dd79"}'
    put("gemini", f"{hooks.transcript('gemini').read_text()}\n{rewind}")
    message = {"id": "m", "type": "user", "timestamp": "2025-01-01", "content": "Old."}
    document = json.dumps({"sessionId": "old", "messages": [message]}, indent=2)
    put("gemini", document, "tmp/shop/chats/session-2025-01-01T10-00-old.json")

    cli.json("import", "gemini", "--apply")

    assert stored()[:2] == ["Old.", FIRST] and len(stored()) == 3


def test_memory_files_become_facts_and_are_not_given_back(cli, hooks):
    put("claude-code", "# Me\n\n- Always answer in\n  British English.\n", "CLAUDE.md")
    put("claude-code", "- [Deploys](deploys.md) - how\n", "projects/-shop/memory/MEMORY.md")
    note = "---\ntype: project\n---\nDeploy with:\n\n```\nmake ship\n\n# now\n```\n"
    note += "<private>x</private>"
    put("claude-code", note, "projects/-shop/memory/deploys.md")
    put("claude-code", claude_line("user", "Hi.", cwd=str(hooks.project)))

    cli.json("import", "claude-code", "--apply")

    assert {(fact["subject_peer_id"], fact["content"]) for fact in cli.json("facts")} == {
        ("user", "Always answer in\n  British English."),
        ("ai", "Deploy with:\n```\nmake ship\n\n# now\n```"),
    }
    assert "British" in cli("context", "Write a README.").out
    assert "British" not in hooks.claude().prompt("Write a README.")
    assert "make ship" in hooks.claude("--work-only").prompt("How do we deploy?")


def test_a_note_is_read_whatever_spaces_its_editor_left(cli):
    note = "--- \r\ntype: user \r\n--- \r\n- Keeps bees \r\n-\N{NO-BREAK SPACE}Lives in Nantes\r\n"

    cli.json("import", "claude-code", put("claude-code", note, "me.md"), "--apply")

    facts = {(fact["subject_peer_id"], fact["content"]) for fact in cli.json("facts")}
    assert facts == {("user", "Keeps bees"), ("user", "Lives in Nantes")}


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone", "no such file"), ("", "holds no transcript"), ("a.txt", "not a transcript of")],
)
def test_a_wrong_path_is_named(cli, agent, tmp_path, name, cause):
    (tmp_path / "a.txt").write_text("Dear diary")

    run = cli("import", agent, tmp_path / name)

    assert run.code == 1 and cause in run.err
