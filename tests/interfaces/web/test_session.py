"""A conversation of any host, through `Memory.session` and `Client.session`."""

import os
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from threading import Timer

import pytest

from deltos import Client, errors
from deltos.model.people import OPERATOR
from deltos.session.session import INLINE_TIMEOUT
from tests.support.doors import TOKEN
from tests.support.files import files_holding

WITHOUT_HERMES = """
import sys

HERMES = {"agent", "gateway", "hermes_cli", "hermes_constants", "run_agent", "tools"}
touched = []

class NoHermes:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in HERMES:
            touched.append(name)
            raise ModuleNotFoundError(name)

def audit(event, arguments):
    if event in ("open", "os.listdir", "os.scandir", "os.mkdir", "sqlite3.connect"):
        touched.extend([arguments[0]] * ("/.hermes" in str(arguments[0])))

sys.meta_path.insert(0, NoHermes())
sys.addaudithook(audit)

from deltos import Memory

with Memory.open("memory.db") as memory, memory.session(sys.argv[1], peer="user") as chat:
    print(chat.context(sys.argv[2]).text)
    chat.record(sys.argv[2], "Noted.")
    if "rewind" in sys.argv:
        assert len(chat.rewind().undone) == 2
    if "compact" in sys.argv:
        chat.compact()
assert not touched, touched
"""


@pytest.fixture
def connect(request):
    """Opens a client with the operator's token, or with one that has these limits."""
    with ExitStack() as stack:

        def client(**limits):
            run = request.getfixturevalue("memory").run
            token = run("token add", name="app", **limits)["token"] if limits else TOKEN
            return stack.enter_context(Client(request.getfixturevalue("served").url, token))

        yield client


@pytest.fixture(params=["python", "http"])
def api(request, memory, connect):
    return memory if request.param == "python" else connect()


def said(memory, session):
    return sorted(row["content"] for row in memory.run("messages", session=session))


def test_whole_conversations_need_no_hermes_and_go_on_across_processes(tmp_path):
    (tmp_path / ".hermes").mkdir()
    (tmp_path / ".hermes" / "config.yaml").write_text("memory: {provider: deltos}")
    environment = {k: v for k, v in os.environ.items() if k != "HERMES_HOME"}

    def turn(*arguments):
        return subprocess.check_output(
            [sys.executable, "-c", WITHOUT_HERMES, *arguments],
            cwd=tmp_path,
            env=environment | {"HOME": str(tmp_path)},
            text=True,
        )

    turn("monday", "The greenhouse key hangs by the door")
    assert "by the door" in turn("tuesday", "Where is the greenhouse key?")
    assert "by the door" not in turn("tuesday", "Where is the greenhouse key?", "compact")
    assert "by the door" in turn("tuesday", "Where is the greenhouse key?", "rewind")


def test_a_line_is_given_once_and_again_after_compaction(api):
    with api.session("monday") as chat:
        chat.record("The greenhouse key hangs by the door", "Noted.")
        assert "by the door" not in chat.context("Where is the greenhouse key?").text
    with api.session("tuesday", peer="user") as chat:
        assert "by the door" in chat.context("Where is the greenhouse key?").text
        assert "by the door" not in chat.context("Where is the greenhouse key?").text
        chat.compact()
        assert "by the door" in chat.context("Where is the greenhouse key?").text


def test_leaving_the_block_ends_the_session_and_a_turn_reopens_it(api, store):
    def is_ended():
        with store.read(OPERATOR) as gate:
            return gate.session("monday").ended

    with api.session("monday") as chat:
        chat.record("Hello", "Hello.")
        assert not is_ended()
    assert is_ended()
    chat.record("One more thing", "Yes?")
    assert not is_ended()
    with api.session("unused"):
        pass
    assert [row["id"] for row in api.run("sessions")] == ["monday"]


def test_a_correction_of_what_was_given_is_announced_once(api):
    fact = api.remember("Standup is at 9").ref
    with api.session("monday") as chat:
        assert "Standup is at 9" in chat.context("When is standup?").text
        api.correct(fact, "Standup is at 10")
        notice = chat.context("Thanks").text
        assert "was corrected" in notice and "Standup is at 10" in notice
        assert "was corrected" not in chat.context("Thanks").text


def test_secrets_and_reasoning_are_not_stored(api, memory, home):
    secret = "ghp_" + "a1B2c3" * 6
    with api.session("monday") as chat:
        chat.record(f"My token is {secret}", "<think>A marmot plan</think>Keep it safe.")
        with pytest.raises(errors.InvalidInput, match="nothing to record"):
            chat.record(" ", "<think>Only this</think>")
    assert said(memory, "monday")[0] == "Keep it safe."
    assert not files_holding(secret, home.store.parent)
    assert not files_holding("marmot", home.store.parent)


def test_each_rewind_takes_back_one_turn_as_far_as_the_last_compaction(api, memory):
    with api.session("monday") as chat:
        chat.record("Plant alder", "Alder planted")
        chat.compact()
        chat.record("Plant birch", "Birch planted")
        chat.record("", "That is a picture of a cedar")
        assert len(chat.rewind().undone) == 1
        assert "Plant birch" in said(memory, "monday")
        assert [api.read(ref).allowed for ref in chat.rewind().undone] == [False, False]
        assert chat.rewind().undone == []
    assert said(memory, "monday") == ["Alder planted", "Plant alder"]


@pytest.mark.parametrize("erase", [False, True])
def test_rewinding_a_forgotten_turn_leaves_the_one_before(memory, erase):
    with memory.session("monday") as chat:
        chat.record("Plant alder", "Alder planted")
        chat.record("My locker code is quokka", "Your locker code is quokka")
        memory.forget("locker code quokka", erase=erase, apply=True)
        assert chat.rewind().undone == []
    assert said(memory, "monday") == ["Alder planted", "Plant alder"]


def test_a_turn_waits_in_the_spool_while_the_store_is_locked(memory, home):
    chat = memory.session("monday")
    chat.record("Plant alder", "Alder planted")
    with closing(sqlite3.connect(home.store)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert chat.record("Plant birch", "Birch planted").spooled
    assert len(chat.rewind().undone) == 2
    assert said(memory, "monday") == ["Alder planted", "Plant alder"]


def test_a_first_turn_outwaits_a_lock_since_it_cannot_be_spooled(memory, home):
    with closing(sqlite3.connect(home.store, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        (holding := Timer(INLINE_TIMEOUT + 0.3, other.rollback)).start()
        memory.session("monday").record("Plant alder", "Alder planted")
        holding.join()
    assert said(memory, "monday") == ["Alder planted", "Plant alder"]


def test_the_id_of_another_audience_is_refused_to_everyone(memory, chats, connect):
    memory.run("peer add", id="odile")
    memory.session("owners").context("Hello")
    chats.group("-100", "1001", "Ana").say("The picnic is on Sunday")
    odile, before = connect(peer="odile"), memory.run("sessions")
    assert len(before) == 2
    for row in before:
        for chat in (odile.session(row["id"]), memory.session(row["id"], peer="odile")):
            for call, *words in [
                (chat.context, "picnic"),
                (chat.record, "Hello", "Hello."),
                (chat.rewind,),
                (chat.compact,),
                (chat.__exit__, None),
            ]:
                with pytest.raises(errors.Forbidden, match="someone else's"):
                    call(*words)
    assert memory.run("sessions") == before


def test_a_persons_token_talks_only_as_that_person(memory, connect):
    memory.run("peer add", id="odile")
    memory.remember("The safe opens to quokka")
    memory.run("config", key="user_peer", value="user")
    odile = connect(peer="odile")
    with pytest.raises(errors.Forbidden, match="yourself"):
        odile.session("hers", peer="user").record("Hello", "Hello.")
    with odile.session("hers") as chat:
        chat.record("My bees swarmed", "Oh dear.")
        assert "quokka" not in chat.context("What does the safe open to?").text
    assert memory.recall("bees", peer="odile").items
    assert not memory.recall("bees", peer="user").items


@pytest.mark.parametrize(
    ("limits", "why"), [({"read_only": True}, "read-only"), ({"workspace": "shop"}, "workspace")]
)
def test_a_confined_token_is_told_why_it_cannot(memory, connect, limits, why):
    with pytest.raises(errors.Forbidden, match=why), connect(**limits).session("monday") as chat:
        chat.context("Hello")
    assert memory.run("sessions") == []


def test_the_budget_bounds_the_block(api):
    api.run("card set", card=[f"Keeps glaze number {n} on the kiln shelf" for n in range(15)])
    assert len(api.session("a").context("Hello").text) > 500
    assert 0 < len(api.session("b").context("Hello", budget=500).text) <= 500
