"""ChatGPT's and Claude's data exports. The samples are invented, in the published shapes."""

import json
import shutil
import zipfile

import pytest

from deltos.features.importers import reading
from deltos.text import json_reader
from tests.features.importers.sources import SAMPLES, facts, recalled, refusal, said

CHATGPT, CLAUDE = SAMPLES / "chatgpt.json", SAMPLES / "claude.json"
HIVES = [
    "How many hives fit on my roof?",
    "Four, if the roof holds them.",
    "Remember that I keep bees",
    "I will.",
]


def zipped(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_chatgpt_gives_the_branch_last_shown_and_only_what_was_said(cli):
    result = cli.json("import", "chatgpt", CHATGPT, "--apply")

    assert said(cli) == [*HIVES, "Is the café open?"]
    assert [(m["peer_id"], m["created_at"]) for m in cli.json("messages")[:2]] == [
        ("user", "2025-03-14 21:32:00"),
        ("chatgpt", "2025-03-14 21:34:00"),
    ]
    assert facts(cli, "candidate")["Keeps bees on the roof."]["evidence_message_ids"] == [3]
    assert HIVES[1] in recalled(cli, "hives", "user")
    assert result["warnings"] == [
        "conversations that ChatGPT was told not to remember, left out: 1"
    ]
    assert cli.json("import", "chatgpt", CHATGPT, "--apply")["run"] is None


def test_claude_gives_the_last_attempt_without_thinking_or_tools(cli, tmp_path):
    notes = [
        {
            "account_uuid": "a1",
            "conversations_memory": "**Work**\n\nKeeps bees.\n\nRows on Sundays.",
        }
    ]
    export = zipped(
        tmp_path / "data.zip",
        {
            "conversations.json": CLAUDE.read_text("utf-8").replace(
                '"type": "text"', '"Type": "Text"'
            ),
            "memories.json": json.dumps(notes),
        },
    )

    cli.json("import", "claude", export, "--apply")

    assert said(cli) == [*HIVES[:2], "Is the café open?"]
    assert HIVES[1] in recalled(cli, "hives", "user")
    assert set(facts(cli, "candidate")) == {"Keeps bees.", "Rows on Sundays."}
    assert cli.json("import", "claude", export, "--apply")["run"] is None


@pytest.mark.parametrize(("service", "sample"), [("chatgpt", CHATGPT), ("claude", CLAUDE)])
def test_an_export_can_be_someone_elses(cli, service, sample):
    cli.json("import", service, sample, "--peer", "ana", "--apply")

    assert (bool(recalled(cli, "hives", "ana")), recalled(cli, "hives", "user")) == (True, [])


def test_an_organisations_export_is_not_all_the_owners(cli, tmp_path):
    chats = json.loads(CLAUDE.read_text("utf-8"))
    chats[1]["account"]["uuid"] = "a2"
    (tmp_path / "conversations.json").write_text(json.dumps(chats))

    cli.json("import", "claude", tmp_path, "--apply")

    assert recalled(cli, "hives", "user") == recalled(cli, "hives", "claude:a2") == []
    assert recalled(cli, "hives", "claude:a1")


def test_an_export_reads_the_same_in_every_wrapping(cli, tmp_path, monkeypatch):
    text = CHATGPT.read_text("utf-8")
    chats = json.loads(text)
    clean = cli.json("import", "chatgpt", CHATGPT)["preview"]
    monkeypatch.setattr(json_reader, "_CHUNK", 7)
    (tmp_path / "folder").mkdir()
    shutil.copy(CHATGPT, tmp_path / "folder" / "conversations.json")
    (tmp_path / "wide.json").write_text(text.replace("\n", "\r\n"), "utf-16")
    (tmp_path / "wrapped.json").write_text(json.dumps({"conversations": chats}))
    split = {f"conversations-00{n}.json": json.dumps([chat]) for n, chat in enumerate(chats)}
    rezipped = {"export/conversations.json": text, "__MACOSX/export/._conversations.json": "\0"}
    zipped(tmp_path / "split.zip", {**split, "shared_conversations.json": "[1]"})
    zipped(tmp_path / "rezipped.zip", rezipped)

    for name in ("folder", "wide.json", "wrapped.json", "split.zip", "rezipped.zip"):
        assert cli.json("import", "chatgpt", tmp_path / name)["preview"] == clean


def test_a_tree_that_loops_or_has_no_current_node_comes_to_an_end(cli, tmp_path):
    chat = json.loads(CHATGPT.read_text("utf-8"))[0]
    chat["current_node"], chat["mapping"]["root"]["parent"] = None, "context"
    (tmp_path / "one.json").write_text(json.dumps(chat))

    cli.json("import", "chatgpt", tmp_path / "one.json", "--apply")

    assert said(cli) == HIVES


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected a JSON array"),
        ('[\n{"mapping": {}},\n{"mapping": ', "line 3: not valid JSON: it is cut off"),
        ('[{"mapping": {}}', "is cut off"),
        ('[{"mapping": {}}] []', "more after the end"),
        ('[{"mapping": {}},\n\n7]', "line 3: expected an object"),
        ('[{"mapping": []}]', "'mapping' must be an object"),
        ('[{"chat_messages": []}]', "try `deltos import claude`"),
        ("[" * 1_000_000, "nested more than 200"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_export_is_refused_with_its_line(cli, home, tmp_path, text, cause):
    (tmp_path / "conversations.json").write_text(text)

    assert cause in refusal(cli, home, "chatgpt", tmp_path / "conversations.json")


def test_archives_that_are_broken_or_past_a_limit_are_refused(cli, home, tmp_path, monkeypatch):
    def refused(members, method=zipfile.ZIP_DEFLATED):
        return refusal(cli, home, "chatgpt", zipped(tmp_path / "export.zip", members, method))

    good = {"conversations.json": CHATGPT.read_text("utf-8")}
    assert "holds no conversations.json" in refused({"chat.html": ""})
    assert "try the zip inside" in refused({"inner.zip": ""})
    assert "more than 200 times its size" in refused({"conversations.json": " " * (17 << 20)})
    assert "unusual way" in refused(good, zipfile.ZIP_BZIP2)
    cut = tmp_path / "cut.zip"
    cut.write_bytes(zipped(cut, good).read_bytes()[:-40])
    assert "damaged or incomplete" in refusal(cli, home, "chatgpt", cut)
    monkeypatch.setattr(json_reader, "MAX_VALUE_CHARS", 500)
    assert "one element is longer than 500" in refused(good)
    monkeypatch.setattr(reading, "MAX_UNPACKED_BYTES", 100)
    assert "unpacks to more than the limit" in refused(good)
    monkeypatch.setattr(reading, "MAX_MEMBERS", 1)
    assert "more than the limit of 1 files" in refused({**good, "user.json": ""})
