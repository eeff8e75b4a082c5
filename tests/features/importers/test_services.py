"""ChatGPT's and Claude's data exports. The samples are invented, in the published shapes."""

import io
import json
import shutil
import zipfile

import pytest

from deltos.features.importers import archives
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


def node(role, *parts, recipient="all", metadata=None, **content):
    content = content or {"content_type": "text", "parts": list(parts)}
    return {
        "author": {"role": role},
        "content": content,
        "recipient": recipient,
        "metadata": metadata,
    }


def chatgpt_chat(name, *messages, at=1_770_000_000):
    mapping = {
        f"{name}{n}": {"parent": f"{name}{n - 1}", "message": m} for n, m in enumerate(messages)
    }
    return {"id": name, "create_time": at, "current_node": [*mapping][-1], "mapping": mapping}


def claude_chat(name, *blocks, **more):
    message = {"uuid": name, "sender": "human", "content": list(blocks), **more}
    started = {"uuid": name, "created_at": "2026-09-01T10:00:00Z", "account": {"uuid": "a1"}}
    return {**started, "chat_messages": [message]}


def written(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def span(*fields):
    return "\ue200" + "\ue202".join(fields) + "\ue201"


def test_chatgpt_gives_the_branch_last_shown_and_only_what_was_said(cli):
    result = cli.json("import", "chatgpt", CHATGPT, "--apply")

    assert said(cli) == [*HIVES, "Is the café open?"]
    assert [(m["peer_id"], m["created_at"]) for m in cli.json("messages")[:2]] == [
        ("user", "2025-03-14 21:32:00"),
        ("chatgpt", "2025-03-14 21:34:00"),
    ]
    assert facts(cli, "candidate")["Keeps bees on the roof."]["evidence_message_ids"] == [3]
    assert HIVES[1] in recalled(cli, "hives", "user")
    assert result["left_out"] == {
        "conversations that ChatGPT was told not to remember": 1,
        "messages that an edit or a retry replaced": 1,
        "pictures and recordings": 1,
        "passages of reasoning": 1,
        "citations": 1,
        "tool results": 1,
    }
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
    clean = cli.json("import", "chatgpt", CHATGPT)["preview"]["messages"]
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
        assert cli.json("import", "chatgpt", tmp_path / name)["preview"]["messages"] == clean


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
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 100)
    assert "unpacks to more than the limit" in refused(good)
    monkeypatch.setattr(archives, "MAX_MEMBERS", 1)
    assert "more than the limit of 1 files" in refused({**good, "user.json": ""})


def test_the_names_in_chatgpts_spans_stay_and_its_widgets_are_counted(cli, tmp_path):
    reply = " ".join(
        [
            span("entity", '["book","塩の果樹園","novel"]'),
            span("product_entity", '["turn0product1","Ofen Größe 3"]'),
            span("url", "Quince Books", "https://books.example"),
            span("url", "their shop", "turn0search2"),
            span("cite", "turn0search1") + span("image_group", "{" * 3000) + span("entity", "[cut"),
        ]
    )
    export = written(tmp_path / "c.json", [chatgpt_chat("c", node("assistant", reply))])

    result = cli.json("import", "chatgpt", export, "--apply")

    assert said(cli) == ["塩の果樹園 Ofen Größe 3 Quince Books (https://books.example) their shop"]
    assert result["left_out"] == {
        "citations": 1,
        "widgets of the type 'image_group'": 1,
        "widgets of the type 'entity'": 1,
    }


def test_canvases_and_research_reports_arrive_and_the_unknown_is_named(cli, tmp_path):
    def canvas(verb, call):
        return node(
            "assistant", recipient=f"canmore.{verb}", content_type="code", text=json.dumps(call)
        )

    report = json.dumps({"report_message": node("assistant", "Electric kilns cost least.")})
    chat = chatgpt_chat(
        "c",
        canvas("create_textdoc", {"content": "Dear Odile"}),
        canvas("update_textdoc", {"updates": [{"pattern": "Dear", "replacement": "Oh"}]}),
        canvas("update_textdoc", {"updates": [{"pattern": ".*", "replacement": "Chère Odile"}]}),
        node("tool", "", metadata={"chatgpt_sdk": {"widget_state": report}}),
        node("tool", "", metadata={"chatgpt_sdk": {"widget_state": "{cut"}}),
        node("assistant", content_type="hologram", frames=3),
        node("user", {"content_type": "scent"}, "Smell this", metadata={"attachments": [{}, {}]}),
    )

    result = cli.json("import", "chatgpt", written(tmp_path / "c.json", [chat]), "--apply")

    assert said(cli) == ["Dear Odile", "Chère Odile", "Electric kilns cost least.", "Smell this"]
    assert result["left_out"] == {
        "calls of the tool 'canmore.update_textdoc'": 1,
        "tool results": 1,
        "messages of the type 'hologram'": 1,
        "parts of the type 'scent'": 1,
        "attachments": 2,
    }
    assert "1  messages of the type 'hologram'" in cli("import", "chatgpt", tmp_path / "c.json").out


def test_the_newest_custom_instructions_and_memory_list_arrive_and_stay_forgotten(cli, tmp_path):
    def chat(name, at, about, memories):
        wrapped = f"The user provided the following information.\nUser profile:\n```{about}```"
        return chatgpt_chat(
            name,
            node("user", content_type="user_editable_context", user_profile=wrapped),
            node("assistant", content_type="model_editable_context", model_set_context=memories),
            node("user", "Hello there."),
            at=at,
        )

    cat, nuts = "1. [2025-03-02]. Has a cat.", "2. [2025-04-11]. Is allergic to walnuts."
    chats = [
        chat("new", 1_770_000_000, "I am a nurse in Porto.\n\n**No emoji**", f"{cat}\n\n{nuts}"),
        chat("old", 1_760_000_000, "I study in Braga.", f"{cat}\n\n2. Has a hamster."),
    ]
    export = written(tmp_path / "c.json", chats)

    result = cli.json("import", "chatgpt", export, "--apply")

    assert set(facts(cli)) == {"I am a nurse in Porto.", "**No emoji**"}
    assert set(facts(cli, "candidate")) == {"Has a cat.", "Is allergic to walnuts."}
    assert facts(cli, "candidate")["Has a cat."]["created_at"].startswith("2025-03-02")
    assert result["left_out"] == {
        "custom instructions that were later changed or removed": 1,
        "memories that were later changed or removed": 1,
    }
    cli.json("forget", facts(cli)["I am a nurse in Porto."]["ref"], "--apply")
    assert cli.json("import", "chatgpt", export, "--apply")["run"] is None


def test_a_zip_of_zips_is_read_but_not_a_zip_that_was_an_attachment(cli, home, tmp_path):
    def inner(text):
        chats = json.dumps([chatgpt_chat(text[:5], node("user", text))])
        return zipped(io.BytesIO(), {"conversations-000.json": chats}).getvalue()

    parts = {
        "User Online Activity/Conversations_ab-chatgpt-0001.zip": inner("I moved to Ghent."),
        "User Online Activity/Files_ab-files-0001.zip": inner("A friend's export."),
        "new_thing.json": "{}",
    }
    bomb = zipped(io.BytesIO(), {"conversations.json": " " * (17 << 20)}).getvalue()
    for content, cause in ((bomb, "200 times its size"), (b"PK", "conversations.zip: the zip is")):
        broken = zipped(tmp_path / "broken.zip", {"conversations.zip": content})
        assert cause in refusal(cli, home, "chatgpt", broken)

    result = cli.json("import", "chatgpt", zipped(tmp_path / "portal.zip", parts), "--apply")

    assert said(cli) == ["I moved to Ghent."]
    assert result["left_out"] == {
        "other files, such as attachments": 1,
        "files named 'new_thing.json'": 1,
    }


@pytest.mark.parametrize("form", ["zips", "manifest", "folders", "one zip"])
def test_claudes_export_arrives_with_its_memories_in_every_form(cli, tmp_path, form):
    note = "---\nname: odile\n---\n# Odile\n\nOdile is their sister.\n\nLives in Metz."
    memories = {
        "account_uuid": "a1",
        "conversations_memory": "**Work**\n\nRuns a pottery.",
        "project_memories": {"p1": "**Purpose**\n\nIs building it of brick."},
        "memory_files": [{"path": "/people/odile.md", "content": note}],
        "dreams": ["new"],
    }
    project = {"uuid": "p1", "name": "Kiln", "prompt_template": "I fire to cone 10.", "docs": [{}]}
    spoken = claude_chat("c2", {"type": "voice_note", "text": "I play cello."}, {"type": "aura"})
    parts = {
        "conversations-000": (
            "conversations.json",
            [claude_chat("c1", text="I keep bees.", files=[{}])],
        ),
        "conversations-001": ("conversations.json", [spoken]),
        "memories-000": ("memories/a1.json", memories),
        "projects-000": ("projects/p1.json", project),
    }
    export = tmp_path / "download"
    export.mkdir()
    for part, (name, value) in parts.items():
        with zipfile.ZipFile(
            zipped(tmp_path / f"{part}.zip", {name: json.dumps(value)})
        ) as archive:
            if form == "folders":
                archive.extractall(export / part)
            else:
                shutil.copy(archive.filename, export)
    if form == "manifest":
        export = written(export / "manifest-1.json", {"data_files": []})
    elif form == "one zip":
        export = shutil.make_archive(tmp_path / "all", "zip", export)

    result = cli.json("import", "claude", export, "--apply")

    assert said(cli) == ["I keep bees.", "I play cello."]
    assert set(facts(cli, "candidate")) == {
        "Runs a pottery.",
        "Odile is their sister.",
        "odile: Lives in Metz.",
        'In the project "Kiln": Is building it of brick.',
        'In the project "Kiln": I fire to cone 10.',
    }
    assert result["warnings"] == []
    assert result["left_out"] == {
        "attachments": 1,
        "blocks of the type 'aura'": 1,
        "documents of projects": 1,
        "headings of memories": 3,
        "memories under the key 'dreams'": 1,
    }
    assert cli.json("import", "claude", export, "--apply")["run"] is None


def test_a_part_of_claudes_export_says_what_is_missing(cli, home, tmp_path):
    manifest = written(tmp_path / "download" / "manifest-1.json", {"data_files": []})

    assert "download them into its folder" in refusal(cli, home, "claude", manifest)
    assert "no memories were found" in cli.json("import", "claude", CLAUDE)["warnings"][0]
