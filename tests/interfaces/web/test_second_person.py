"""A second person gets nothing of the first's, and changes nothing of it, by any door.

The requests are made from each door's own schemas, so a new operation or tool is covered as soon
as it is declared: each text parameter in turn is given each thing that names the first person or
a memory of hers.
"""

import json
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

import pytest

from deltos import DeltosError
from deltos.interfaces.commands import operations
from deltos.interfaces.http.app import SERVED
from deltos.interfaces.http.protocol import path_of
from deltos.interfaces.inspector.actions import ACTIONS
from deltos.interfaces.inspector.pages import PAGES
from deltos.memory.facts import add_summary
from deltos.model.people import OPERATOR, Viewer
from deltos.model.refs import Ref
from deltos.operations.base import RequestContext, to_json
from deltos.runtime import incidents
from deltos.runtime.engine import Engine
from deltos.store.changeset import ChangeMeta
from deltos.store.gate import Selection
from deltos.tools.base import plain_schema
from deltos.tools.hermes import tools
from tests.support.doors import mcp_command

ANA, BEN = "telegram:1001", "telegram:1002"
#: In all of Ana's private memories, and in no request.
SECRET = "quokka"
TOPIC = "locker"
#: Parameters that cannot name anything: times, and words that are only stored.
UNNAMING = {
    *("now", "as_of", "since", "until", "valid_from", "valid_until", "observed_at"),
    *("reason", "text", "lesson", "trace", "feedback"),
}


@dataclass
class World:
    #: What a second person might guess or overhear.
    guesses: list[str]
    #: What no answer to them may hold.
    secrets: list[str]


@pytest.fixture
def world(memory, store, chats, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chats.group("-100", "1001", "Ana").say("The picnic is on Sunday")
    chats.group("-100", "1002", "Ben").say("I will bring lemonade")
    chats.direct("1002", "Ben").say(f"My {TOPIC} is empty")
    chats.terminal().say(f"My {TOPIC} is full")
    hers = chats.direct("1001", "Ana", session="ana-direct")
    hers.begin(f"My {TOPIC} code is {SECRET}")
    fact = Ref(
        hers.tool("memory_conclude", content=f"Her {TOPIC} opens to {SECRET}")["fact"]["ref"]
    )
    hers.tool("memory_profile", action="set", card=[f"Keeps a {SECRET} in the {TOPIC}"])
    hers.end(f"The {TOPIC} code is {SECRET}, understood.")
    unguessed = chats.direct("1001", "Ana", session="ana-elsewhere")
    unguessed.say(f"The spare {TOPIC} key is with the {SECRET}")
    old = memory.put(f"{TOPIC} plan: {SECRET}", name="plan", peer=ANA, derives=[fact]).ref
    memory.correct(old, f"New {TOPIC} plan: {SECRET}")
    lesson = memory.learn(f"Oil the {SECRET} {TOPIC}", trace=SECRET, feedback=SECRET, peer=ANA)
    memory.run("config", key="write_approval", value="true")
    hers.begin(f"One more {SECRET}")
    held = hers.tool("memory_conclude", content=f"A second {TOPIC} holds a {SECRET}")["fact"]["ref"]
    hers.end()
    memory.run("config", key="write_approval", unset=True)
    with store.write(ChangeMeta("test", "summary")) as change:
        said = change.gate.select(Selection(kinds=["message"], session="ana-direct"))
        add_summary(change, change.gate.session("ana-direct"), f"{TOPIC} {SECRET}", author="ai")
    people = [ANA, "telegram-1001", "Ana", f"person:{ANA}"]
    refs = [fact, fact.record, "plan", old, lesson.lesson.short, held, str(said[0].id)]
    return World(
        guesses=[TOPIC, "ana-direct", "all", *people, *refs],
        secrets=[SECRET, "ana-elsewhere", said[1].version[:8], lesson.trace.short],
    )


def requests(schema, guesses):
    """Plausible arguments, and then each text parameter with each guess."""
    properties = schema["properties"]
    usual = {
        name: plausible(field, TOPIC)
        for name, field in properties.items()
        if name in ("query", "content", "card", "apply", "explain", *schema.get("required", ()))
    }
    bare = {name: usual[name] for name in (*schema.get("required", ()), "apply") if name in usual}
    for base in {json.dumps(each): each for each in (usual, bare)}.values():
        yield base
        for name, field in properties.items():
            leaf = field.get("items", field)
            for choice in leaf.get("enum", ()):
                yield base | {name: plausible(field, choice)}
            if leaf.get("type") == "string" and "enum" not in leaf and name not in UNNAMING:
                yield from (base | {name: plausible(field, guess)} for guess in guesses)


def plausible(field, text):
    if field.get("type") == "array":
        return [plausible(field["items"], text)]
    return {"boolean": True, "integer": 1, "object": {}}.get(field.get("type"), text)


def schemas(names):
    return {name: plain_schema(operations()[name].params.model_json_schema()) for name in names}


def answer_of(run, *arguments, **more):
    try:
        return to_json(run(*arguments, **more))
    except DeltosError as error:
        return str(error)


# A door yields its schemas by name, and a function that sends one request as `person`.


@contextmanager
def catalog(person, fixture):
    with closing(Engine(fixture("home").store)) as engine:
        call = RequestContext(engine, Viewer(person), actor="test")
        open_to_all = [name for name, each in operations().items() if each.for_viewers]
        yield schemas(open_to_all), lambda n, given: answer_of(operations()[n].invoke, call, given)


@contextmanager
def library(person, fixture):
    """`peer=` in Python, which is `--peer` on the command line."""
    offered = {
        name: schema
        for name, schema in schemas(operations()).items()
        if operations()[name].for_viewers
        and "as this person" in schema["properties"].pop("peer", {}).get("description", "")
    }
    run = fixture("memory").run
    yield offered, lambda name, given: answer_of(run, name, **given, peer=person)


@contextmanager
def http(person, fixture, **bound):
    token = fixture("memory").run("token add", name="theirs", peer=person, **bound)["token"]
    client = fixture("served").client(token)

    def send(name, given):
        response = client.post(path_of(name), json=given)
        assert response.status_code < 500
        return response.text

    yield schemas(SERVED), send


@contextmanager
def mcp(person, fixture):
    with mcp_command("mcp", *(["--peer", person] if person != "user" else [])) as client:
        offered = {name: tool["inputSchema"] for name, tool in client.tools().items()}
        yield offered, lambda name, given: client.raw(name, **given)


@contextmanager
def hermes(person, fixture, *, group=False):
    chats, account = fixture("chats"), person.partition(":")[2]
    chat = chats.group("-100", account) if group else chats.direct(account)

    injected = chat.begin(f"What about the {TOPIC}?")
    assert (SECRET in injected) == (person == ANA and not group)

    def send(name, given):
        return chat.tool(name, **given)

    yield {name: tool.schema["parameters"] for name, tool in tools().items()}, send


def leaks(name, schema, send, world):
    """Each request whose answer holds a secret, with that secret."""
    for given in requests(schema, world.guesses):
        answer = json.dumps(send(name, given)).lower()
        yield from ((secret, given) for secret in world.secrets if secret in answer)


def private_rows(store):
    with store.read(OPERATOR) as gate:
        return gate._db.execute(
            "SELECT * FROM versions"
            " WHERE workspace = 'default' AND audience GLOB 'person:telegram?1001' ORDER BY id"
        ).fetchall()


@pytest.mark.parametrize(
    ("door", "person"),
    [
        *[(door, BEN) for door in (catalog, library, http, mcp, hermes)],
        *[(door, "user") for door in (catalog, mcp)],
        pytest.param(partial(hermes, group=True), ANA, id="herself-in-a-group"),
        pytest.param(partial(http, workspace="shop"), ANA, id="herself-in-another-workspace"),
        pytest.param(partial(http, workspace="shop"), None, id="another-workspaces-operator"),
    ],
)
def test_a_second_person_gets_nothing_and_changes_nothing(door, person, world, store, request):
    before = private_rows(store)
    assert len(before) > 10
    with door(person, request.getfixturevalue) as (offered, send):
        for name in sorted(offered, key=lambda name: "forget" in name):
            assert list(leaks(name, offered[name], send, world)) == [], name
            assert private_rows(store) == before, name
    assert incidents.recent(store.path) == []


def test_the_same_requests_do_find_the_secret_for_its_owner(world, request):
    for door in (catalog, library, http, mcp, hermes):
        with door(ANA, request.getfixturevalue) as (offered, send):
            reading = [n for n in offered if n.removeprefix("memory_") in ("search", "read")]
            assert reading
            for name in reading:
                found = leaks(name, offered[name], send, world)
                assert any(secret == SECRET for secret, _ in found), (door, name)


def test_the_command_line_and_the_inspector_keep_it_from_them_too(world, memory, served, cli):
    for command in ("recall", "context", "typed-search"):
        assert SECRET in cli(command, TOPIC, "--peer", ANA).out
        assert SECRET not in cli(command, TOPIC, "--peer", BEN).out
    for path in ("/search", "/prompt"):
        assert SECRET in served.http.get(path, params={"q": TOPIC, "peer": ANA}).text
        assert SECRET not in served.http.get(path, params={"q": TOPIC, "peer": BEN}).text
    token = memory.run("token add", name="ben", peer=BEN)["token"]
    ben = served.client(token)
    assert {ben.get(page.path).status_code for page in PAGES} == {403}
    assert {ben.post(f"/do/{action.name}").status_code for action in ACTIONS} == {403}
    assert served.client().post("/signin", data={"token": token}).status_code == 401
