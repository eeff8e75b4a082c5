"""Random conversations, forgettings, undos, prunings and restores, against a model of a few sets.

Every clause, reply and fact has invented words of its own, so the model knows exactly what each
request means. After every step, nothing forgotten may be served and nothing else may be lost.
"""

import random
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from deltos import Memory
from deltos.hosts.hermes.home import Home
from tests.support.chat import Chats
from tests.support.files import files_holding

SEED = 20261231
WORDS = ["".join(each) + "k" for each in product("bdgz", "aiou", "lmrv", "aiou", "fpxz", "aou")]
random.Random(SEED).shuffle(WORDS)
#: Who speaks, and in which chat. Ann and Bob share the group's conversation.
SEATS = [("user", "terminal"), ("1001", "direct"), ("1001", "group"), ("1002", "group")]
FAMILIES = {
    *("a clause", "a fact", "a last turn", "a conversation", "a person", "an erase"),
    *("a remainder is served", "a restatement goes", "something pruned is forgotten"),
    *("an undo", "a copy is forgotten", "a restore", "an import"),
}

picks = st.integers(-4, 6)


@dataclass(frozen=True, eq=False)
class Turn:
    person: str
    session: str


@dataclass(frozen=True, eq=False)
class Piece:
    """A clause, a reply or a fact. An undo makes a new piece with the same words."""

    kind: str
    text: str
    turn: Turn
    #: The words of a clause, which its fact and a reply that restates it have too.
    topic: str | None = None
    #: For a copy, the forgetting that was undone. Its clauses come back as one message.
    undone: int | str | None = None


@dataclass
class Model:
    #: A restore takes these back in time.
    stored: list[Piece] = field(default_factory=list)
    pruned: set[Piece] = field(default_factory=set)
    #: These only grow.
    forgotten: set[Piece] = field(default_factory=set)
    erased: set[str] = field(default_factory=set)

    def served(self, kind=None):
        gone = self.forgotten | self.pruned
        return [each for each in self.stored if each not in gone and kind in (None, each.kind)]

    def taken_with(self, clauses):
        """A clause takes the reply to it, its fact and its restatements."""
        turns, topics = {each.turn for each in clauses}, {each.topic for each in clauses}
        return {
            each
            for each in self.stored
            if (each.kind == "reply" and each.turn in turns)
            or (each.topic in topics and (each.kind != "reply" or each not in self.pruned))
        }


def pick(options, place):
    return options[place % len(options)]


def having(kind):
    return precondition(lambda self: self.model.served(kind))


class Conversations(RuleBasedStateMachine):
    def __init__(self, root, seen):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir=root))
        self.home = Home(self.folder / "hermes")
        self.memory, self.chats = Memory.open(self.home.store), Chats(self.home)
        self.model, self.seen, self.words = Model(), seen, iter(WORDS)
        self.open, self.sessions, self.copies, self.undoable = {}, {}, [], []

    def teardown(self):
        self.end_conversations()
        self.memory.close()
        shutil.rmtree(self.folder)

    def end_conversations(self):
        for chat in self.open.values():
            chat.provider.on_session_end([])
            chat.provider.shutdown()
        self.open, self.sessions = {}, {}

    def chat_at(self, seat):
        person, place = seat
        if seat not in self.open:
            session, history = self.sessions.setdefault(place, (next(self.words), []))
            self.open[seat] = {
                "terminal": lambda: self.chats.terminal(session=session),
                "direct": lambda: self.chats.direct(person, session=session),
                "group": lambda: self.chats.group("-500", person, session=session),
            }[place]()
            self.open[seat].history = history
        return self.open[seat]

    @initialize()
    def start(self):
        for seat in SEATS:
            self.talk(seat, count=3, saves=True, restates=False)
        self.talk(SEATS[0], count=1, saves=False, restates=True)
        self.back_up()

    @rule(
        seat=st.sampled_from(SEATS),
        count=st.integers(1, 3),
        saves=st.booleans(),
        restates=st.booleans(),
    )
    def talk(self, seat, count, saves, restates):
        chat = self.chat_at(seat)
        turn = Turn(seat[0] if seat[0] == "user" else f"telegram:{seat[0]}", chat.session)
        topics = [f"{next(self.words)} {next(self.words)}" for _ in range(count)]
        pieces = [Piece("clause", f"I have a {topic}.", turn, topic) for topic in topics]
        chat.begin(" ".join(each.text for each in pieces))
        if saves:
            pieces.append(Piece("fact", f"Has a {topics[0]}", turn, topics[0]))
            assert chat.tool("memory_conclude", content=pieces[-1].text)["success"]
        earlier = [e.topic for e in self.model.served("clause") if vars(e.turn) == vars(turn)]
        topic, own = earlier[0] if restates and earlier else None, next(self.words)
        reply = f"Since you have a {topic}, try {own}." if topic else f"Try {own}."
        chat.end(reply)
        self.model.stored += [*pieces, Piece("reply", reply, turn, topic)]

    def forget(self, family, taken, erase, *refs, **request):
        model, before = self.model, self.contents()
        preview = self.memory.forget(*refs, erase=erase, **request)
        assert self.contents() == before
        result = self.memory.forget(*refs, erase=erase, apply=True, plan=preview.plan, **request)
        assert result.mode == "apply"
        fresh = [each for each in model.served() if each in taken]
        self.seen.update({family: 1, "an erase": erase})
        self.seen["something pruned is forgotten"] += bool(taken & model.pruned - model.forgotten)
        self.seen["a copy is forgotten"] += any(each.undone for each in fresh)
        self.seen["a restatement goes"] += any(e.kind == "reply" and bool(e.topic) for e in fresh)
        model.forgotten |= taken
        if erase:
            assert result.erasure == "done"
            # A restatement that was pruned has no words by which it could be recognised.
            missed = {each.topic for each in model.stored if each not in taken}
            model.erased |= {each.topic for each in taken if each.kind == "clause"} - missed
            self.undoable = []
        else:
            self.undoable.append((result.changeset or result.run, fresh))

    @having("clause")
    @rule(place=picks, erase=st.booleans())
    def forget_a_clause(self, place, erase):
        clause = pick(self.model.served("clause"), place)
        self.forget("a clause", self.model.taken_with([clause]), erase, about=clause.topic)
        rest = [each for each in self.model.served("clause") if each.turn is clause.turn]
        self.seen["a remainder is served"] += bool(rest)

    @having("fact")
    @rule(place=picks, erase=st.booleans())
    def forget_a_fact(self, place, erase):
        """A pruned message has no words to tell its clauses apart by, so it goes whole."""
        model, fact = self.model, pick(self.model.served("fact"), place)
        [ref] = [each["ref"] for each in self.memory.run("facts") if each["content"] == fact.text]
        taken = model.taken_with([fact])
        for source in taken & model.pruned - model.forgotten:
            rest = (e for e in model.pruned if (e.turn, e.undone) == (fact.turn, source.undone))
            taken = taken.union(rest) if source.kind == "clause" else taken
        self.forget("a fact", taken, erase, ref)

    @having("clause")
    @rule(place=picks, erase=st.booleans())
    def forget_the_last_turn(self, place, erase):
        session = pick(self.model.served("clause"), place).turn.session
        said = [each for each in self.model.served("clause") if each.turn.session == session]
        order = list(dict.fromkeys(each.turn for each in self.model.stored))
        last = max((each.turn for each in said), key=order.index)
        taken = self.model.taken_with([each for each in said if each.turn is last])
        self.forget("a last turn", taken, erase, session=session, last=1)

    @having(None)
    @rule(place=picks, erase=st.booleans(), by=st.sampled_from(["session", "person"]))
    def forget_all(self, place, erase, by):
        name = getattr(pick(self.model.served(), place).turn, by)
        taken = {each for each in self.model.stored if getattr(each.turn, by) == name}
        self.forget("a person" if by == "person" else "a conversation", taken, erase, **{by: name})
        if name != "user":
            listing = self.memory.run("sessions" if by == "session" else "aliases")
            assert name not in str(listing)

    @precondition(lambda self: self.undoable)
    @rule()
    def undo(self):
        changeset, taken = self.undoable.pop()
        self.memory.undo(changeset, apply=True)
        self.model.stored += [replace(each, undone=changeset) for each in taken]
        self.seen["an undo"] += 1

    @having("clause")
    @rule()
    def prune(self):
        """A restore or an import may have brought a conversation back open, which is spared."""
        self.end_conversations()
        self.memory.run("prune", older_than=0, apply=True)
        spared = {each["session_id"] for each in self.memory.run("messages", limit=999)}
        said = (each for each in self.model.stored if each.kind != "fact")
        self.model.pruned |= {each for each in said if each.turn.session not in spared}
        self.undoable = []

    @precondition(lambda self: self.copies[-1][1] != self.model.stored)
    @rule()
    def back_up(self):
        file = self.folder / next(self.words)
        self.memory.backup(file)
        self.memory.run("export", file=file.with_suffix(".jsonl"))
        self.copies.append((file, list(self.model.stored), set(self.model.pruned)))

    @precondition(lambda self: self.model.forgotten)
    @rule(place=picks)
    def restore(self, place):
        """Later copies are dropped: no forgetting from here on could name what only they hold."""
        self.end_conversations()
        del self.copies[place % len(self.copies) + 1 :]
        file, stored, pruned = self.copies[-1]
        self.memory.restore(file, apply=True)
        self.model.stored, self.model.pruned, self.undoable = list(stored), set(pruned), []
        self.seen["a restore"] += bool(self.model.forgotten)

    @precondition(lambda self: self.model.forgotten)
    @rule(place=picks)
    def import_an_export(self, place):
        """What was only pruned may come back, or not."""
        file, *_ = pick(self.copies, place)
        self.memory.run("import deltos", file=file.with_suffix(".jsonl"), apply=True)
        contents = self.contents()
        self.model.pruned = {each for each in self.model.pruned if each.text not in contents}
        self.seen["an import"] += bool(self.model.forgotten)

    def contents(self):
        found = (*self.memory.run("messages", limit=999), *self.memory.run("facts"))
        return "\n".join(each["content"] for each in found)

    @invariant()
    def all_is_served_once_but_what_was_taken(self):
        contents, model = self.contents(), self.model
        known = {each.text for each in (*model.stored, *model.forgotten)}
        found = Counter({text: contents.count(text) for text in known})
        wanted = Counter(each.text for each in model.served())
        assert not found - wanted, f"served: {list(found - wanted)}"
        assert not wanted - found, f"lost: {list(wanted - found)}"

    @invariant()
    def erased_words_are_in_no_file(self):
        for topic in self.model.erased:
            assert files_holding(topic.split()[0], self.home.root) == []


def test_nothing_forgotten_is_served_and_nothing_else_is_lost(tmp_path):
    seen = Counter()
    run_state_machine_as_test(
        seed(SEED)(lambda: Conversations(tmp_path, seen)),
        settings=settings(
            max_examples=25,
            stateful_step_count=16,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert {family for family in FAMILIES if not seen[family]} == set()
