"""Three stores at random, with wrong clocks, cut connections and a server that is killed."""

import os
import random
from contextlib import suppress
from itertools import count

import pytest

from deltos.features.sync import log_rows
from deltos.features.sync.postgres import PostgresLog
from deltos.model.errors import NotFound, RemoteFailure
from deltos.model.people import OPERATOR, Audience
from deltos.model.records import Draft, Kind, Parent
from deltos.model.refs import Ref
from deltos.store import rows
from deltos.store.changeset import ChangeMeta

#: For a longer search: SYNC_SEEDS=50 pytest tests/features/sync/test_convergence.py
SEEDS = range(1, 1 + int(os.environ.get("SYNC_SEEDS", 2)))
STEPS = 150
HOURS_OFF = (0, 5, -7)
DESCENT = "SELECT name, ref FROM parents JOIN versions ON id = child WHERE relation = 'derives'"


class World:
    """Each text is one word that is used once, so every copy of it can be traced."""

    def __init__(self, rng):
        self.rng = rng
        self.numbers = count()
        self.written, self.descent = set(), set()
        self.forgotten, self.taken, self.erased = set(), set(), set()

    def word(self):
        return f"word{next(self.numbers):04d}x"

    def pick(self, machine, *kinds):
        with machine.store.read(OPERATOR) as gate:
            current = rows.select(gate._db, "standing = 0 ORDER BY text, kind")
            served = [r for r in current if r.kind in kinds and not gate.refusal(r)]
        if not served:
            raise NotFound
        return self.rng.choice(served)

    def say(self, machine):
        chat = machine.chats.direct(self.rng.choice(["1001", "1002"]), session=self.word())
        chat.begin(self.word())
        if self.rng.random() < 0.5:
            chat.tool("memory_conclude", content=self.word())
        chat.end(self.word())

    def remember(self, machine):
        machine.memory.remember(self.word())

    def derive(self, machine):
        parent = self.pick(machine, Kind.MESSAGE, Kind.FACT)
        with machine.store.write(ChangeMeta("test", "derive")) as change:
            subject = Audience(parent.audience).handle
            about = {"subject": subject, "audience": parent.audience, "at": change.now}
            draft = Draft(
                kind=Kind.FACT,
                text=self.word(),
                author="ai",
                parents=(Parent(parent.ref),),
                **about,
            )
            change.put(draft)

    def correct(self, machine):
        machine.memory.correct(self.pick(machine, Kind.FACT).ref, self.word())

    def retract(self, machine):
        machine.memory.retract(self.pick(machine, Kind.FACT).ref)

    def forget(self, machine):
        record, erase = self.pick(machine, Kind.MESSAGE, Kind.FACT), self.rng.random() < 0.4
        taken = machine.memory.forget(record.ref, erase=erase, apply=True)
        self.forgotten.add(record.name)
        self.taken |= {item.ref for item in taken.items}
        self.erased |= {record.text} if erase else set()

    def link(self, machine):
        peer = self.rng.choice(["ann", "bo", "cy"])
        known = machine.rows(f"SELECT 1 FROM peers WHERE id = '{peer}'")
        machine.run("peer rename" if known else "peer add", id=peer, display_name=self.word())
        machine.run("alias add", alias=self.rng.choice(["irc:a", "irc:b"]), peer=peer)

    def settle(self, machine):
        for each in machine.run("sync rivals")[:1]:
            machine.run("sync keep", ref=each[self.rng.choice(["served", "rival"])]["ref"])

    def act(self, machine):
        actions = [self.say, self.remember, self.derive, self.correct]
        actions += [self.retract, self.forget, self.link, self.settle]
        [action] = self.rng.choices(actions, weights=[3, 2, 3, 6, 1, 2, 2, 1])
        with suppress(NotFound):
            action(machine)
        self.written |= set(
            machine.rows("SELECT version, name, text FROM versions WHERE text > ''")
        )
        self.descent |= set(machine.rows(DESCENT))

    def may_be_gone(self):
        """What someone forgot, and whatever was derived from that on any machine."""
        names = {ref.record for ref in self.taken}
        while fresh := {child for child, ref in self.descent if Ref(ref).record in names} - names:
            names |= fresh
        return names


def cut_short(machine, server, rng, monkeypatch):
    """A sync that loses its answer, its connection or its server after its first batch."""
    append, fault = PostgresLog.append, rng.choice(["answer", "answer", "server"])

    def failing(log, batch, position):
        receipt = append(log, batch, position)
        if fault == "answer":
            raise RemoteFailure("the answer was lost")
        server.kill()
        return receipt

    with monkeypatch.context() as patch, suppress(RemoteFailure):
        patch.setattr(PostgresLog, "append", failing)
        machine.sync()


@pytest.mark.parametrize("seed", SEEDS)
def test_three_stores_end_equal(seed, machine, database, meet, clock_off_by, monkeypatch):
    monkeypatch.setattr(log_rows, "PAGE_ROWS", 7)  # so that most exchanges take several batches
    rng, server = random.Random(seed), database.server
    world, machines = World(rng), [machine(name) for name in "abc"]
    for step in range(STEPS):
        number, roll = rng.randrange(3), rng.random()
        with clock_off_by(hours=HOURS_OFF[number]):
            world.act(machines[number])
            if roll < 0.22:
                with suppress(RemoteFailure):
                    machines[number].sync()
            elif roll < 0.30:
                cut_short(machines[number], server, rng, monkeypatch)
        if step == STEPS // 2:
            server.kill()
        elif step % 10 == 9:
            server.start()
    meet(*machines)
    machines.append(machine("new"))
    meet(*machines)

    first, dump = machines[0], database.dump()
    assert world.erased and first.rows("SELECT * FROM aliases WHERE alias = 'irc:a'")
    assert len(first.served()) > 20
    for each in machines:
        assert each.served() == first.served()
        for query in (
            "SELECT version, standing FROM versions ORDER BY 1",
            "SELECT workspace, name, erased FROM tombstones",
            "SELECT * FROM peers",
            "SELECT * FROM aliases",
            "SELECT session, handle, chat FROM members",
        ):
            assert each.rows(query) == first.rows(query), query
        assert each.memory.verify().ok
        kept = set(each.rows("SELECT version, name, text FROM versions WHERE standing < 3"))
        assert {name for _, name, _ in world.written - kept} <= world.may_be_gone()
        assert not {name for _, name, _ in kept} & world.forgotten
        assert not {version for version, _, _ in kept} & {ref.version for ref in world.taken}
        files = each.files()
        assert not [text for text in world.erased if text.encode() in files]
    alive = {text for _, _, text in kept}
    gone = {text for _, _, text in world.written} - alive
    assert not [text for text in gone if text in dump]
