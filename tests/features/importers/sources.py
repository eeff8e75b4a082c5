"""Making sources, and looking at what came of them."""

import json
import shutil
from pathlib import Path

SAMPLES = Path(__file__).parent / "samples"
SECRET = "sk-" + "Zq7" * 12


def line(number, text, *, author="alice", session="s1", role="user", at=None):
    at = at or f"2025-03-14T09:{number % 60:02}:00Z"
    return {
        "id": str(number),
        "session": session,
        "author": author,
        "role": role,
        "at": at,
        "text": text,
    }


def jsonl(path, *lines):
    path.write_text("".join(json.dumps(each, ensure_ascii=False) + "\n" for each in lines), "utf-8")
    return path


def local_memory_sample(target, version="0.3.1"):
    target.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copyfile(SAMPLES / f"local-memory-{version}.sqlite", target))


def memories(home, user=None, memory=None):
    home.memories.mkdir(parents=True, exist_ok=True)
    for name, entries in (("USER.md", user), ("MEMORY.md", memory)):
        if entries:
            (home.memories / name).write_text("\n§\n".join(entries), "utf-8")


def said(cli, *more):
    return [message["content"] for message in cli.json("messages", "--limit", 1000, *more)]


def facts(cli, status="active"):
    return {
        fact["content"]: fact for fact in cli.json("facts", "--status", status, "--limit", 1000)
    }


def card(cli, peer):
    return [text for each in cli.json("cards", "--peer", peer) for text in each["items"]]


def recalled(cli, query, peer):
    return [item["text"] for item in cli.json("recall", query, "--peer", peer)["items"]]


def peer_of(cli, alias):
    """Where a chain of aliases ends."""
    links = {row["alias"]: row["peer_id"] for row in cli.json("aliases")}
    while links.get(alias, alias) != alias:
        alias = links[alias]
    return alias


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(cli, home, *arguments):
    """The message with which an import is refused, having written nothing."""
    run = cli("import", *arguments, "--apply")
    assert run.code == 1, run.out
    assert not home.store.exists()
    assert len(run.err.splitlines()) == 1
    return run.err
