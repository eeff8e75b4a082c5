"""The documented commands, run on the real hermes-local-memory and on Deltos."""

import json
import shlex
import sqlite3
from contextlib import closing

import pytest

from tests.support.needs import need_module

PAIR = "--peer ines --observer clerk"
IDS = {"subject_peer_id": "ines", "observer_peer_id": "clerk"}
TALK = ["I keep two beehives.", "Noted.", "I cycle to the pottery.", "Good.", "I like C++.", "Yes."]
FACTS = [
    ("fact_porto", "Lives in Porto", "active", "identity", 1.0, "manual"),
    ("fact_oolong", "Prefers oolong", "active", "preference", 0.95, "manual"),
    ("fact_kiln", "Owns a kiln", "active", "note", 1.0, "manual"),
    ("fact_again", "preference: prefers Oolong!", "candidate", "note", 0.8, "agent-reflection"),
    ("fact_bees", "Keeps two beehives", "candidate", "personal", 0.95, "agent-reflection"),
    ("fact_cello", "Plays the cello", "candidate", "conclusion", 0.7, "honcho-api-conclusion"),
    ("fact_hello", "Said hello", "candidate", "conclusion", 0.6, "honcho-api-conclusion"),
    ("fact_locker", "Has locker 62", "retracted", "note", 1.0, "manual"),
]
CLOCK = {"created_at", "updated_at"}


def fill(path):
    from hermes_local_memory import LocalMemoryStore

    store = LocalMemoryStore(path)
    store.initialize()
    store.upsert_peer("ines", display_name="Inês", kind="human")
    store.upsert_peer("clerk", display_name="Clerk", kind="ai")
    store.upsert_peer("telegram-7001", display_name="Tomás", kind="human")
    for alias, peer, verified in [
        ("user", "ines", True),
        ("ai", "clerk", True),
        ("telegram:7001", "telegram-7001", False),
    ]:
        store.set_alias(alias, peer_id=peer, source="manual", verified=verified)
    store.upsert_session("hives", profile_id="default", platform="cli", title="Hives")
    for number, text in enumerate(TALK):
        peer, role = ("clerk", "assistant") if number % 2 else ("ines", "user")
        store.add_message(
            session_id="hives",
            peer_id=peer,
            role=role,
            content=text,
            source_message_id=f"m{number}",
        )
    for name, text, status, kind, confidence, source in FACTS:
        store.add_fact(
            fact_id=name,
            **IDS,
            content=text,
            status=status,
            kind=kind,
            confidence=confidence,
            source=source,
            evidence_message_ids=[1] if name == "fact_bees" else [],
        )
    store.add_fact(
        fact_id="fact_boat",
        subject_peer_id="telegram-7001",
        observer_peer_id="clerk",
        content="Sails a dinghy",
        kind="personal",
    )
    store.set_card(**IDS, items=["Lives in Porto", "Prefers oolong"])
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE facts SET created_at = datetime('2025-01-01', rowid || ' days')")
        db.execute("UPDATE facts SET updated_at = created_at")
        db.executemany(
            "REPLACE INTO session_peers (session_id, peer_id, role) VALUES ('hives', ?, ?)",
            [("ines", "participant"), ("clerk", "assistant")],
        )


@pytest.fixture
def both(cli, capsys, tmp_path, desk):
    """Runs a command line on both programs, and returns the two answers."""
    need_module("hermes_local_memory", "hermes-local-memory")
    from hermes_local_memory.cli import main

    theirs = tmp_path / "local_memory.sqlite"
    fill(theirs)
    cli.json("import", "local-memory", theirs, "--apply")

    def run(line, file=None):
        words = [str(desk.file(file)) if word == "FILE" else word for word in shlex.split(line)]
        capsys.readouterr()
        assert main(["--db", str(theirs), *words, "--json"]) == 0
        expected = json.loads(capsys.readouterr().out)
        return expected, json.loads(cli(*words, "--json").out)

    return run


def differences(theirs, ours, ignored=CLOCK, path="$"):
    """Where `ours` lacks a key or a value of `theirs`. It may have more keys."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key, value in theirs.items():
            if key not in ours:
                yield f"{path}.{key} is missing"
            elif key not in ignored:
                yield from differences(value, ours[key], ignored, f"{path}.{key}")
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for place, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from differences(*pair, ignored, f"{path}[{place}]")
    elif theirs != ours or type(theirs) is not type(ours):
        yield f"{path}: {theirs!r} there, {ours!r} here"


READS = [
    "peers",
    "sessions",
    f"cards {PAIR}",
    "messages --session hives --limit 4",
    f"facts {PAIR} --status ''",
    "facts --status candidate --limit 2",
    "search 'oolong zeppelin' --peer ines",
    f"consolidate {PAIR} --dry-run",
    f"consolidate {PAIR} --dry-run --promote-candidates",
    "maintenance --dry-run --promote-candidates",
    f"consolidation-packet {PAIR} --max-candidates 3",
    f"candidate-review-packet {PAIR}",
    f"candidate-review-packet {PAIR} --source honcho-api-conclusion --limit 1",
    f"card-review-packet {PAIR} --max-active 2",
    f"honcho-migration-review-packet {PAIR}",
    "peer-review-packet",
    "reflection-packet --session hives --observer clerk --since-message-id 2 --max-messages 3",
    "reflection-maintenance --observer clerk --min-messages 2",
]


def test_what_only_reads_gives_the_same_json(both):
    found = {line: list(differences(*both(line))) for line in READS}

    # The import signs the alias that it makes the owner's.
    found["aliases"] = list(differences(*both("aliases"), CLOCK | {"source"}))

    assert {line: faults for line, faults in found.items() if faults} == {
        "peer-review-packet": [
            "$.rules.human_prompts_are_reported_not_written: True there, False here"
        ]
    }


CANDIDATES = {
    "schema": "hermes-local-memory.candidate-review-patch.v1",
    **IDS,
    "promote_fact_ids": ["fact_cello"],
    "retract_fact_ids": ["fact_hello"],
}
CARD = {**IDS, "card_replace": ["Prefers oolong", "Owns a kiln"]}
WRITES = {
    f"consolidate {PAIR} MODE --promote-candidates": None,
    "maintenance MODE": None,
    "apply-patch FILE MODE": {
        **CARD,
        "promote_fact_ids": ["fact_bees"],
        "supersede_fact_ids": [{"id": "fact_again", "reason": "duplicate"}],
        "retract_fact_ids": ["fact_hello"],
        "new_facts": [{"content": "Has a sister", "kind": "relation"}],
    },
    "apply-candidate-review-patch FILE MODE": {**CANDIDATES, "card_additions": ["Plays the cello"]},
    "apply-card-review-patch FILE MODE": CARD,
    "apply-honcho-migration-review-patch FILE MODE": {
        **IDS,
        "candidate_patch": CANDIDATES,
        "card_patch": {**IDS, "card_replace": ["Plays the cello"]},
    },
    "apply-reflection-patch FILE MODE": {
        "session_id": "hives",
        "observer_peer_id": "clerk",
        "new_candidate_facts": [
            {"subject_peer_id": "ines", "content": "Cycles to work", "evidence_message_ids": [3, 4]}
        ],
        "session_summary": {
            "content": "Bees and bicycles.",
            "covered_from_message_id": 1,
            "covered_to_message_id": 4,
        },
    },
    "apply-peer-review-patch FILE MODE": {
        "peer_merges": [{"from_peer_id": "telegram-7001", "to_peer_id": "ines"}],
        "human_prompts": [{"peer_id": "telegram-7001", "question": "Is this Inês?"}],
    },
}


@pytest.mark.parametrize(("line", "patch"), WRITES.items(), ids=[w.split()[0] for w in WRITES])
def test_a_change_gives_the_same_json_and_leaves_the_same_memory(both, line, patch):
    for mode in ("--dry-run", "--apply"):
        assert list(differences(*both(line.replace("MODE", mode), patch))) == []

    theirs, ours = both(f"facts {PAIR} --status ''")
    assert {(f["content"], f["status"], f["kind"]) for f in ours} == {
        (f["content"], f["status"], f["kind"]) for f in theirs
    }
    for after in (f"cards {PAIR}", "peers", "reflection-packet --session hives --observer clerk"):
        assert list(differences(*both(after), CLOCK | {"existing_facts"})) == []


def test_repairs_give_the_same_json(both):
    for line, file in [
        ("alias add signal:42 --peer ines --verified", None),
        ("alias move telegram:7001 --peer ines --confidence 0.5", None),
        (f"fact add 'Has a green tandem' {PAIR} --kind personal", None),
        ("fact retract fact_kiln", None),
        (f"card replace {PAIR} --from-file FILE", ["Has a green tandem", "Née Ribeiro"]),
    ]:
        assert list(differences(*both(line, file), CLOCK | {"id"})) == [], line


def test_both_refuse_the_same_patches(both):
    for command, patch in [
        ("apply-patch", {**IDS, "promote_fact_ids": ["fact_nope"]}),
        ("apply-patch", {**IDS, "promote_fact_ids": ["fact_boat"]}),
        ("apply-patch", {"card_replace": []}),
        ("apply-card-review-patch", {**IDS, "card_replace": ["Tall", "tall"]}),
        ("apply-card-review-patch", {**CARD, "schema": "something.else"}),
        ("apply-candidate-review-patch", {**IDS, "promote_fact_ids": ["fact_kiln"]}),
        ("apply-peer-review-patch", {"alias_moves": [{"alias": "user", "to_peer_id": "clerk"}]}),
    ]:
        answers = both(f"{command} FILE --apply", patch)
        assert [(a["validation"]["valid"], a["writes"]) for a in answers] == [(False, [])] * 2


def test_the_same_seventeen_tools_are_offered_with_every_parameter(chats, cli, store):
    need_module("hermes_local_memory", "hermes-local-memory")
    from hermes_local_memory import LocalMemoryProvider

    def parameters(provider):
        schemas = provider.get_tool_schemas()
        return {each["name"]: set(each["parameters"]["properties"]) for each in schemas}

    cli.json("config", "tools", "local-memory")
    ours, theirs = parameters(chats.terminal().provider), parameters(LocalMemoryProvider())

    assert (len(ours), ours.keys()) == (17, theirs.keys())
    assert [name for name in theirs if not theirs[name] <= ours[name]] == []


def test_install_shim_and_sync_skills_have_the_same_keys(both, tmp_path):
    elsewhere = tmp_path / "elsewhere"
    free = {"shim", "name", "source", "skill", "target"}

    assert list(differences(*both(f"install-shim --hermes-home {elsewhere}"), free)) == []
