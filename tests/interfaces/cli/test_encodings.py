"""Files that are not UTF-8, and `--encoding`."""

import json
import zipfile

import pytest

from deltos.interfaces.commands import operations
from tests.features.importers.sources import line

RUSSIAN = "Я живу в Москве"


def saved(path, value, encoding):
    path.write_bytes(json.dumps(value, ensure_ascii=False).encode(encoding))
    return path


def texts(memory):
    return [message["content"] for message in memory.run("messages")]


@pytest.mark.parametrize("mode", ["--dry-run", "--apply"])
def test_the_fallback_warns_once_and_names_the_file_and_the_flag(cli, tmp_path, mode):
    talk = saved(tmp_path / "talk.jsonl", line(1, RUSSIAN), "cp1251")
    people = saved(tmp_path / "people.json", {}, "utf-8")
    command = ("import", "jsonl", talk, "--identity-map", people, mode)

    (warning,) = cli.json(*command)["warnings"]

    assert warning.startswith(str(talk))
    assert "--encoding" in warning
    assert "--encoding" in cli(*command).out


@pytest.mark.parametrize(
    ("encoding", "named"), [("cp1251", "windows-1251"), ("utf-8-sig", "UTF8"), ("utf-16", "utf-16")]
)
def test_a_named_encoding_is_used(cli, memory, tmp_path, encoding, named):
    talk = saved(tmp_path / "talk.jsonl", line(1, RUSSIAN), encoding)

    assert cli.json("import", "jsonl", talk, "--encoding", named, "--apply")["warnings"] == []
    assert texts(memory) == [RUSSIAN]


def test_only_the_invalid_byte_is_read_as_windows_1252(cli, memory, tmp_path):
    talk = saved(tmp_path / "talk.jsonl", line(1, "Ok ✓ café"), "utf-8")
    talk.write_bytes(talk.read_bytes().replace("é".encode(), b"\xe9"))

    cli.json("import", "jsonl", talk, "--apply")

    assert texts(memory) == ["Ok ✓ café"]


def test_the_warning_names_the_file_inside_a_zip(cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("conversations.json", b'[{"title": "\xdf", "id": "1", "mapping": {}}]')

    warnings = cli.json("import", "chatgpt", tmp_path / "export.zip")["warnings"]

    assert "export.zip, conversations.json has bytes" in warnings[-1]


def test_a_command_that_is_not_an_import_warns_too(cli, memory, tmp_path):
    memory.remember("Keeps bees")
    card = saved(tmp_path / "card.json", [RUSSIAN], "cp1251")
    command = ("card", "replace", "--peer", "user", "--from-file", card)

    assert f"warning: {card}" in cli(*command).err
    assert "--encoding" in cli.json(*command)["warnings"][0]
    assert "--encoding" in memory.run("card replace", peer="user", from_file=card)["warnings"][0]
    named = cli.json(*command, "--encoding", "cp1251")
    assert (named["items"], "warnings" in named) == ([RUSSIAN], False)


@pytest.mark.parametrize("name", ["klingon", "hex", "idna", ""])
def test_an_unknown_encoding_is_refused(cli, tmp_path, name):
    run = cli("import", "jsonl", tmp_path / "talk.jsonl", "--encoding", name)

    assert run.code == 2
    assert f"--encoding: {name!r} is not a known text encoding" in run.err


def test_an_encoding_that_cannot_be_the_files_is_one_line(cli, tmp_path):
    talk = saved(tmp_path / "talk.jsonl", line(1, RUSSIAN), "utf-16-le")

    run = cli("import", "jsonl", talk, "--encoding", "utf-16")

    assert (run.code, run.err.count("\n")) == (1, 1)
    assert "--encoding" in run.err


def test_every_command_that_reads_a_text_file_takes_an_encoding():
    others = {"render", "admit", "reconcile", "card replace"}
    others |= {"policy propose", "policy record", "policy compare"}
    for name, command in operations().items():
        if name.startswith(("import ", "apply-")) or name in others:
            assert "encoding" in command.params.model_fields, name
