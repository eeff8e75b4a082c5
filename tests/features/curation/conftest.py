import json
from itertools import count

import pytest

from deltos.features.curation.scheduling import MaintenanceMode
from deltos.hosts.hermes.cron import report_reader
from deltos.model.settings import Settings
from deltos.operations.base import RequestContext
from deltos.operations.maintenance import run_maintenance
from deltos.runtime.engine import Engine


class Desk:
    """The operator at the command line, with patch files."""

    def __init__(self, cli, folder):
        self._cli = cli
        self._folder = folder
        self._numbers = count()

    def file(self, value):
        path = self._folder / f"patch-{next(self._numbers)}.json"
        path.write_text(json.dumps(value), encoding="utf-8")
        return path

    def send(self, patch, command="apply-patch", mode="--apply"):
        """The result, having checked that the exit code agrees with it."""
        run = self._cli(command, self.file(patch), mode, "--json")
        result = json.loads(run.out)
        assert run.code == (0 if result["validation"]["valid"] else 1)
        return result

    def applied(self, patch, command="apply-patch"):
        result = self.send(patch, command)
        assert result["validation"]["errors"] == []
        return result

    def refused(self, patch, command="apply-patch"):
        """The reasons, having checked that a dry run agrees and that nothing was written."""
        before = self._cli.json("history")
        preview, result = self.send(patch, command, "--dry-run"), self.send(patch, command)
        assert result["validation"] == preview["validation"]
        assert (result["validation"]["valid"], result["writes"]) == (False, [])
        assert self._cli.json("history") == before
        return " ".join(result["validation"]["errors"])

    def fact(self, text, status="active", peer="user", **more):
        """Saves a fact, and returns its id."""
        new = {"content": text, "status": status, **more}
        self.applied({"subject_peer_id": peer, "observer_peer_id": "ai", "new_facts": [new]})
        return self._cli.json("facts", "--status", status)[0]["id"]

    def facts(self, status="active", *flags):
        return sorted(row["content"] for row in self._cli.json("facts", "--status", status, *flags))

    def card(self, peer="user"):
        return self._cli.json("card", "show", "--peer", peer)["card"]


@pytest.fixture
def desk(cli, tmp_path, store):
    return Desk(cli, tmp_path)


def prompts_in(packet):
    """The people's messages in a learning packet."""
    return [m for talk in packet["conversations"] for m in talk["messages"] if "id" in m]


class Curator:
    """A stand-in for the language model, which follows the instructions to the letter.

    It makes a fact of each message that starts with "I ", promotes every candidate, and puts
    every fact on the card. `script` holds replies, or functions of the packet, that come first.
    """

    def __init__(self):
        self.script = []
        self.packets = []

    def __call__(self, messages):
        packet = json.loads(messages[1]["content"])
        self.packets.append(packet)
        self.last_messages = messages
        step = self.script.pop(0) if self.script else self.diligent
        reply = step(packet) if callable(step) else step
        return reply if isinstance(reply, str) else json.dumps(reply)

    @property
    def kinds(self):
        return [packet["schema"].split(".")[1].removesuffix("-packet") for packet in self.packets]

    @staticmethod
    def diligent(packet):
        if "conversations" in packet:
            facts = [
                {
                    "subject_peer_id": message["by"],
                    "content": "Does " + message["content"][2:].rstrip("."),
                    "evidence_message_ids": [message["id"]],
                    "applies_to": ["weekend"],
                }
                for message in prompts_in(packet)
                if message["content"].startswith("I ")
            ]
            cards = {person["peer_id"]: list(person["card"]) for person in packet["people"]}
            for fact in facts:
                cards[fact["subject_peer_id"]].append(fact["content"])
            return {"facts": facts, "cards": {peer: card[:40] for peer, card in cards.items()}}
        if "consolidation" in packet["schema"]:
            return {"promote_fact_ids": [fact["id"] for fact in packet["candidate_facts"]]}
        if "card" in packet["schema"]:
            new = [fact["content"] for fact in reversed(packet["active_facts"])]
            return {"card_replace": list(dict.fromkeys(packet["current_card"] + new))[:40]}
        return {}


@pytest.fixture
def curator():
    return Curator()


@pytest.fixture
def maintain(home, curator):
    """Runs maintenance with the curator, on every conversation however short."""
    engine = Engine(home.store)

    def run(mode=MaintenanceMode.APPLY, report_to=None, **options):
        options["reader"] = lambda gate: report_reader(gate, report_to, Settings())
        return run_maintenance(
            RequestContext(engine), curator, mode, **{"min_messages": 1, **options}
        )

    yield run
    engine.close()
