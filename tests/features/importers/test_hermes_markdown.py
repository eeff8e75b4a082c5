import codecs
import json
import os

import pytest

from tests.features.importers.sources import card, facts, memories, peer_of, recalled
from tests.support.needs import need_hermes, need_module

USER = ["Lives in Besançon", "Reads § 242 of the code\nfor fun"]
MEMORY = ["The printer is called Gutenberg"]


@pytest.fixture(autouse=True)
def files(home):
    memories(home, USER, MEMORY)


def test_what_hermes_own_tool_wrote_is_found_at_the_terminal(cli, chats, home):
    need_hermes()
    from tools.memory_tool import MemoryStore

    built_in = MemoryStore()
    built_in.load_from_disk()
    built_in.add("user", "Is allergic to walnuts")
    os.utime(home.memories / "USER.md", (1741987800, 1741987800))

    cli.json("import", "hermes-markdown", "--apply")

    assert card(cli, "user") == [*USER, "Is allergic to walnuts"]
    assert facts(cli)["Is allergic to walnuts"]["created_at"] == "2025-03-14 21:30:00"
    (home.memories / "USER.md").unlink()
    assert "Is allergic to walnuts" in chats.terminal().search("walnuts")
    stranger = chats.direct("1002")
    assert (stranger.search("walnuts"), stranger.search("printer")) == ([], MEMORY)


def test_the_plan_is_that_of_hermes_local_memory(cli, home, tmp_path, capsys):
    need_module("hermes_local_memory", "hermes-local-memory")
    from hermes_local_memory.cli import main

    flags = [
        "--source-dir",
        str(home.memories),
        "--user-peer",
        "ana-maria",
        "--assistant-peer",
        "bob",
    ]
    for mode in ("--dry-run", "--apply"):
        ours = cli.json("import", "hermes-markdown", *flags, mode)
        main(
            [
                "--db",
                str(tmp_path / "old.sqlite"),
                "import",
                "hermes-markdown",
                *flags,
                mode,
                "--json",
            ]
        )
        theirs = json.loads(capsys.readouterr().out)

        assert ours.pop("target").keys() == theirs.pop("target").keys()
        assert contains(ours, theirs)
    assert (peer_of(cli, "user"), peer_of(cli, "ai")) == ("ana-maria", "bob")


def contains(ours, theirs):
    if isinstance(theirs, dict):
        return all(contains(ours[key], value) for key, value in theirs.items())
    if isinstance(theirs, list):
        return all(contains(*pair) for pair in zip(ours, theirs, strict=True))
    assert ours == theirs
    return True


CLEAN = "\n§\n".join(USER)
SAVED = {
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "spaces and blank lines": CLEAN.replace("\n§\n", " \n\n \t§\u00a0\n\n").encode(),
    "stray separators": f"§\n{CLEAN}\n§\n§\n{USER[0]}\n".encode(),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_a_file_reads_the_same_however_it_was_saved(cli, home, data):
    clean = cli.json("import", "hermes-markdown")
    (home.memories / "USER.md").unlink()
    (home.memories / "User.md").write_bytes(data)

    assert cli.json("import", "hermes-markdown")["facts"] == clean["facts"]


def test_a_lone_entry_is_not_split_at_a_section_sign(cli, home):
    memories(home, ["Cites § 12 often"])

    plan = cli.json("import", "hermes-markdown")

    assert plan["cards"][0]["items"] == ["Cites § 12 often"]
    assert "one entry" in plan["warnings"][0]


def test_missing_files_only_warn(cli, tmp_path):
    result = cli.json("import", "hermes-markdown", "--source-dir", tmp_path / "nowhere", "--apply")

    assert (len(result["warnings"]), result["run"]) == (2, None)


def test_an_edited_file_adds_to_the_card_and_undoes_no_decision(cli, home):
    cli.json("import", "hermes-markdown", "--apply")
    cli.json("correct", facts(cli)[USER[0]]["id"], "Lives in Dijon")
    cli.json("forget", facts(cli)[USER[1]]["id"], "--apply")
    memories(home, ["Rides a tandem", *USER])

    for names in ((), ("--assistant-peer", "renamed")):
        cli.json("import", "hermes-markdown", *names, "--apply")

        assert card(cli, "user") == ["Lives in Dijon", "Rides a tandem"]
        assert set(facts(cli)) == {"Lives in Dijon", "Rides a tandem", *MEMORY}


def test_an_entry_that_was_retracted_in_the_mirror_is_not_brought_back(cli, chats):
    chats.terminal().say("Hello")
    cli.json("retract", facts(cli)[USER[0]]["id"])

    cli.json("import", "hermes-markdown", "--apply")

    assert USER[0] not in facts(cli)


def test_another_persons_file_does_not_make_them_the_owner(cli, chats):
    chats.terminal().say("The safe is behind the clock")
    chats.direct("1002").say("Hello")

    result = cli.json("import", "hermes-markdown", "--user-peer", "telegram:1002", "--apply")

    assert recalled(cli, "safe clock", "telegram:1002") == []
    assert card(cli, "telegram:1002") == USER
    assert "deltos alias move user --peer telegram:1002" in result["warnings"][0]


def test_a_file_that_is_not_utf8_needs_its_encoding_named(cli, home):
    clean = cli.json("import", "hermes-markdown")
    (home.memories / "USER.md").write_bytes(CLEAN.encode("cp1252"))

    unnamed = cli.json("import", "hermes-markdown")
    named = cli.json("import", "hermes-markdown", "--encoding", "cp1252")

    assert "USER.md" in unnamed["warnings"][0]
    assert "--encoding" in unnamed["warnings"][0]
    assert all("\ufffd" not in fact["content"] for fact in unnamed["facts"])
    assert [f for f in named["facts"] if f["subject_peer_id"] == "user"] == [
        f for f in clean["facts"] if f["subject_peer_id"] == "user"
    ]
