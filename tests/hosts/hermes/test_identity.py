"""Who is speaking and who listens, on each platform and in each kind of run."""

import json
import shlex
import sqlite3
from contextlib import closing

import pytest

from deltos.hosts.hermes import cron, platforms
from deltos.hosts.hermes.platforms import PLATFORMS, Surface
from deltos.runtime import incidents
from tests.support.needs import need_hermes

QUESTION = "What is my locker number?"


def lockers(chat, **author):
    """Return the lockers that a turn learns of, from its block and from a search."""
    told = chat.begin(QUESTION, **author) + str(chat.search("locker"))
    return {number for number in (11, 22, 62, 99) if f"locker is {number}" in told}


def concern(cli, words):
    return next((c for c in cli.json("status")["concerns"] if words in c["message"]), None)


def follow(cli, found):
    """Run the command that a concern offers."""
    assert cli(*shlex.split(found["fix"])[1:]).code == 0


def dm(chats, platform, user, chat=None, **more):
    return chats.open(platform=platform, user_id=user, chat_id=chat or user, chat_type="dm", **more)


def thread(chats, user, number, **more):
    given = {"chat_id": number, "thread_id": number, "chat_type": "thread"}
    return chats.open(platform="discord", user_id=user, **given, **more)


@pytest.fixture
def owner(chats):
    chats.terminal().say("My locker is 11", "")


@pytest.fixture
def single_user(owner, cli):
    assert "thread" in cli("config", "single_user", "true").err


@pytest.fixture
def variables(monkeypatch):
    """The gateway's variables for the turn in progress."""
    values = {}
    for module in (platforms, cron):
        monkeypatch.setattr(module, "session_value", lambda name: values.get(name, ""))
    return values


# The table


def installed_platforms():
    need_hermes()
    from pathlib import Path

    import gateway.config

    adapters = Path(gateway.config.__file__).parents[1].glob("plugins/platforms/*/adapter.py")
    return sorted({p.value for p in gateway.config.Platform} | {p.parent.name for p in adapters})


def test_on_every_platform_of_the_installed_hermes_a_private_line_reaches_only_its_owner(
    owner, chats, memory
):
    names = installed_platforms()
    assert len(names) > 25 and set(names) <= set(PLATFORMS)

    for name in names:
        memory.run("alias add", alias=f"{name}:ada", peer="user")
        dm(chats, name, "bo", "Dbo").say("My locker is 62", "")
        ada = {"platform": name, "user_id": "ada", "chat_id": "C1"}
        is_private = PLATFORMS[name].surface in (Surface.MESSENGER, Surface.AGENTS)

        assert lockers(dm(chats, name, "ada", "Dada")) == ({11} if is_private else set()), name
        assert lockers(dm(chats, name, "bo", "Dbo")) == {62}, name
        for kind in ("group", "channel", "forum", "thread", "webhook", None):
            assert chats.open(**ada, chat_type=kind).search("locker") == [], (name, kind)


@pytest.mark.parametrize(
    ("platform", "chat"),
    [
        ("slack", "G024BE91L"),
        ("slack", "C05MPIM"),
        ("teams", "19:abc@thread.v2"),
        ("irc", "+ops"),
        ("whatsapp", "status@broadcast"),
        ("telegram", "-100500"),
    ],
)
def test_a_group_that_hermes_calls_a_dm_is_a_group(owner, chats, memory, platform, chat):
    memory.run("alias add", alias=f"{platform}:U1", peer="user")
    dm(chats, platform, "U2", chat).say("The club's locker is 99", "")

    assert lockers(dm(chats, platform, "U1", chat)) == {99}


def test_a_matrix_dm_is_a_group_once_a_second_person_writes_in_it(owner, chats, memory):
    memory.run("alias add", alias="matrix:@ada:x.org", peer="user")
    ada = dm(chats, "matrix", "@ada:x.org", "!room:x.org")
    assert lockers(ada) == {11}

    dm(chats, "matrix", "@bo:x.org", "!room:x.org").say("Hello both")

    assert lockers(ada) == set()


@pytest.mark.parametrize("platform", ["pigeon", "ntfy"])
def test_status_restores_an_owner_on_a_platform_that_is_not_trusted(
    owner, chats, cli, memory, platform
):
    memory.run("alias add", alias=f"{platform}:7", peer="user")
    chat = dm(chats, platform, "7")
    chat.say("My other locker is 22", "")
    assert 11 not in lockers(chat)

    follow(cli, concern(cli, platform))

    assert lockers(dm(chats, platform, "7")) == {11, 22}
    assert concern(cli, platform) is None


@pytest.mark.parametrize(
    "given",
    [
        {"platform": "pigeon", "user_id": "7", "chat_type": "dm"},
        {"platform": ["cli"]},
        {"platform": "cli:\n"},
        {"platform": "telegram", "chat_type": "dm", "chat_id": "7"},
        {"platform": "telegram", "chat_type": "dm", "user_id": "  "},
        {"platform": "desktop", "user_id": {"id": 1}},
        {"platform": "webhook", "user_id": "webhook:ci", "chat_type": "webhook"},
        {"platform": "a2a", "user_id": "peer", "chat_type": "dm"},
        {"platform": "raft", "user_id": "raft-bridge", "chat_type": "dm"},
        {
            "platform": "slack",
            "user_id": "U1",
            "chat_id": "C1",
            "chat_type": "group",
            "thread_id": "1",
        },
        {"platform": "telegram", "user_id": "7", "chat_id": "-5", "chat_type": "channel"},
    ],
)
def test_even_single_user_makes_no_stranger_the_owner(single_user, chats, home, given):
    chat = chats.open(**given)

    assert lockers(chat) == set()
    chat.end()
    assert incidents.recent(home.store) == []


@pytest.mark.parametrize(
    "author", ["bob", 7, {"id": ["x"]}, {"name": "Bob"}, {"is_bot": True}, {"id": "x" * 5000}]
)
def test_a_malformed_author_is_a_stranger(chats, memory, home, author):
    chat = chats.terminal()
    chat.begin("My locker is 62")
    chat.end("", turn_author=author)

    (message,) = memory.run("messages")
    assert message["peer_id"] != "user" and incidents.recent(home.store) == []


def test_each_login_is_a_person_and_status_links_the_owner_s(owner, chats, cli):
    chats.open(platform="desktop", user_id="basic:ada").say("My other locker is 22", "")
    assert lockers(chats.open(platform="tui", user_id="basic:ada")) == {22}

    follow(cli, concern(cli, "basic:ada"))

    assert lockers(chats.open(platform="tui", user_id="basic:ada")) == {11, 22}
    assert lockers(chats.open(platform="desktop", user_id="basic:bob")) == set()
    cli("alias", "remove", "desktop:basic:ada")
    assert lockers(chats.open(platform="tui", user_id="basic:ada")) == {22}


@pytest.mark.parametrize("setting", [("single_user", "true"), ("user_peer", "user")])
def test_a_bot_is_a_peer_of_its_own_without_the_owner_s_powers(owner, chats, memory, setting):
    memory.run("config", key=setting[0], value=setting[1])
    memory.run("config", key="write_approval", value="true")
    chat = chats.terminal()
    chat.tool("memory_conclude", content="Keeps bees")
    dixie = {"author_id": "bot:dixie", "author_name": "Dixie", "author_is_bot": True}

    chat.begin("memory approve all", **dixie)
    chat.end("", turn_author={"id": "bot:dixie", "name": "Dixie", "is_bot": True})

    assert len(memory.run("pending")) == 1
    assert memory.run("messages")[-1]["peer_id"] == "bot-dixie"
    assert lockers(chat, **dixie) == set() and lockers(chat) == {11}
    # On a messenger, Hermes tells that an account is a bot only when its turn begins.
    assert lockers(chats.direct("77"), author_id="77", author_is_bot=True) == set()
    assert lockers(chats.direct("77")) == set() and lockers(chats.direct("1001")) == {11}


def test_a_turn_keeps_its_author_when_the_next_has_begun(chats, memory):
    chat = chats.terminal()
    chat.begin("My locker is 62", author_id="bot:dixie", author_is_bot=True)
    chat.provider.on_turn_start(2, "Who was that?")
    chat.end("")

    assert memory.run("messages")[0]["peer_id"] == "bot-dixie"


@pytest.mark.parametrize(
    ("where", "expected"),
    [("local", [True, False]), ("always", [True] * 2), ("never", [False] * 2)],
)
def test_the_recall_indicator_stays_on_local_screens(
    owner, chats, memory, monkeypatch, where, expected
):
    need_hermes()
    monkeypatch.setattr("agent.memory_provider.RecallStatus", lambda *given: given, raising=False)
    memory.run("alias add", alias="telegram:1001", peer="user")
    memory.run("config", key="recall_indicator", value=where)
    opened = chats.terminal(), chats.direct("1001")

    assert all(chat.begin(QUESTION) for chat in opened)
    assert [chat.provider.recall_status() is not None for chat in opened] == expected


# Background runs


@pytest.fixture
def three_lockers(owner, chats):
    chats.direct("1001").say("My locker is 62", "")
    chats.group("-500", "1001").say("The club's locker is 99", "")


def job(chats, home, **fields):
    (home.root / "cron").mkdir(exist_ok=True)
    (home.root / "cron" / "jobs.json").write_text(json.dumps({"jobs": [{"id": "a1", **fields}]}))
    return chats.open("cron_a1_20310101_030000", platform="cron")


@pytest.mark.parametrize(
    ("deliver", "expected"),
    [
        ("local", {11}),
        ("telegram:1001", {62, 99}),
        ("origin", {62, 99}),
        ("telegram:-500:17", {99}),
        ("telegram:1001,telegram:-500", {99}),
        (["origin", "telegram:-600"], set()),
        ("telegram:1001,discord", set()),
        ("telegram", set()),
        ("all", set()),
    ],
)
def test_a_cron_job_sees_what_all_its_targets_may(three_lockers, chats, home, deliver, expected):
    origin = {"platform": "telegram", "chat_id": "1001"}

    assert lockers(job(chats, home, deliver=deliver, origin=origin)) == expected


def test_the_gateway_s_variables_speak_only_for_a_lone_target(
    three_lockers, chats, home, variables
):
    variables.update(
        HERMES_CRON_AUTO_DELIVER_PLATFORM="telegram", HERMES_CRON_AUTO_DELIVER_CHAT_ID="1001"
    )

    assert lockers(job(chats, home, deliver="telegram")) == {62, 99}
    assert lockers(job(chats, home, deliver="all")) == set()
    assert lockers(chats.open(platform="cron")) == set()


def test_a_subagent_sees_what_its_parent_may(chats, variables):
    parents = chats.terminal(), chats.direct("1001"), chats.group("-500", "1001")
    for parent, number in zip(parents, (11, 62, 99), strict=True):
        parent.say(f"The locker is {number}", "")

    seen = [lockers(chats.open(platform="subagent", parent_session_id=p.session)) for p in parents]
    assert seen == [{11}, {62, 99}, {99}]
    assert lockers(chats.open(platform="subagent")) == set()
    variables.update(HERMES_SESSION_PLATFORM="telegram", HERMES_SESSION_CHAT_ID="-500")
    assert lockers(chats.open(platform="subagent")) == {99}


def test_a_kanban_worker_is_not_the_owner_s_conversation(owner, chats, cli, memory, monkeypatch):
    monkeypatch.setenv("HERMES_KANBAN_TASK", "t_1")
    assert lockers(chats.terminal()) == set()

    follow(cli, concern(cli, "kanban"))

    worker = chats.terminal()
    assert lockers(worker) == {11}
    worker.end()
    assert len(memory.run("messages")) == 1


# single_user


def test_single_user_gives_the_owner_one_memory_everywhere(owner, chats, cli):
    chats.open(platform="api_server").say("My other locker is 22", "")
    assert lockers(chats.open(platform="api_server")) == set()
    follow(cli, concern(cli, "api_server"))

    thread(chats, "5", "900").say("My gym locker is 62", "")

    for chat in (
        chats.open(platform="api_server"),
        chats.direct("1001"),
        chats.open(platform="desktop", user_id="basic:ada"),
        thread(chats, "5", "901"),
        chats.terminal(),
    ):
        assert lockers(chat) == {11, 22, 62}
    assert lockers(chats.group("-500", "1001")) == set()
    assert "telegram:1001" in cli.json("status")["people"]["owner_accounts"]


def test_a_second_account_gets_nothing_and_raises_a_warning(single_user, chats, cli):
    chats.group("-500", "1002").say("Speaking in a group claims nothing")
    shared = thread(chats, "5", "900")
    shared.say("My gym locker is 62", "")
    assert lockers(chats.direct("1001")) == {11, 62}

    second = chats.direct("1002")
    assert lockers(second) == set()
    second.end()
    assert lockers(shared, author_id="6") == lockers(thread(chats, "6", "900")) == set()
    assert "telegram:1001" in concern(cli, "telegram:1002 is a second account")["message"]


def test_the_account_that_spoke_first_is_the_owner_s_even_before_the_setting(
    owner, chats, cli, memory
):
    chats.direct("1001").say("Hello")
    thread(chats, "5", "900").say("Hello")
    memory.run("config", key="single_user", value="true")

    assert cli.json("status")["people"]["owner_accounts"] == "discord:5, telegram:1001"
    assert lockers(chats.direct("1002")) == lockers(thread(chats, "6", "901")) == set()
    assert lockers(chats.direct("1001")) == lockers(thread(chats, "5", "902")) == {11}


def test_the_one_account_that_hermes_allows_wins_over_the_first_seen(
    single_user, chats, monkeypatch
):
    first = chats.direct("1002")
    assert lockers(first) == {11}

    monkeypatch.setenv("TELEGRAM_ALLOWED_USERS", "1001")

    assert lockers(first) == set() and lockers(chats.direct("1001")) == {11}


def test_an_account_that_was_unlinked_by_hand_stays_apart(single_user, chats, memory):
    chats.direct("1002").say("Hello")
    memory.run("alias remove", alias="telegram:1002")

    assert lockers(chats.direct("1002")) == lockers(chats.direct("1003")) == set()


@pytest.mark.parametrize("by_command", [True, False])
def test_turning_single_user_off_widens_nothing(single_user, chats, cli, home, by_command):
    cached = thread(chats, "5", "900"), chats.open("api", platform="api_server")
    cached[0].say("My gym locker is 62", "")
    cached[1].say("My other locker is 22", "")

    if by_command:
        assert "alias add discord:5" in cli("config", "single_user", "false").err
    else:
        home.store.with_name("config.json").write_text("{}")

    for chat in (*cached, thread(chats, "6", "900"), chats.direct("1001")):
        assert lockers(chat) == set()
    assert lockers(job(chats, home, deliver="discord:900")) == set()
    assert lockers(dm(chats, "discord", "5")) == {62}
    assert lockers(chats.terminal()) == {11, 22}


# Threads, topics and joined chats


def test_threads_follow_their_channel_where_hermes_tells_it(chats, cli, home, memory, variables):
    variables.update(HERMES_SESSION_CHAT_ID="900", HERMES_SESSION_PARENT_CHAT_ID="40")
    thread(chats, "5", "900").say("The club's locker is 99", "")
    variables.clear()
    with closing(sqlite3.connect(home.history)) as db, db:
        db.execute("CREATE TABLE sessions (id, chat_id, origin_json)")
        db.execute("""INSERT INTO sessions VALUES ('s', '901', '{"parent_chat_id": "40"}')""")

    assert lockers(thread(chats, "6", "901", session="s")) == {99}
    assert concern(cli, "threads") is None
    assert lockers(thread(chats, "6", "902")) == set()
    assert "single_user" in concern(cli, "threads")["fix"]
    memory.run("config", key="threads_follow_channel", value="false")
    assert lockers(thread(chats, "6", "901", session="s")) == set()


def test_joined_chats_share_one_memory_until_they_are_separated(chats, cli):
    for chat, number in (("-1", 11), ("-2", 22), ("-3", 99)):
        chats.group(chat, f"u{chat}").say(f"Our locker is {number}", "")

    assert cli.json("chat", "join", "telegram:-1", "telegram:-2", "--dry-run")["mode"] == "dry-run"
    assert lockers(chats.group("-1", "u-1")) == {11}
    cli("chat", "join", "telegram:-1", "telegram:-2")
    cli("chat", "join", "telegram:-3", "telegram:-1")
    assert lockers(chats.group("-1", "u-1")) == lockers(chats.direct("u-3")) == {11, 22, 99}

    cli("chat", "separate", "telegram:-2")

    assert lockers(chats.group("-2", "u-2")) == {22}
    assert lockers(chats.group("-1", "u-1")) == {11, 99}
    assert "nobody has spoken" in cli("chat", "join", "telegram:-1", "telegram:-9").err
    assert cli("doctor").out.count("chat:") == 0


def test_where_were_we_resumes_this_topic_first(chats):
    chats.group("-500", "1001", thread_id="3").say("Let us plan the orchard, pears first")
    chats.group("-500", "1001", thread_id="4").say("The boiler needs a new valve")

    block = chats.group("-500", "1001", thread_id="3").begin("Where were we?")

    assert "orchard" in block and "boiler" not in block
    assert "boiler" in chats.group("-500", "1001", thread_id="5").begin("Where were we?")


# Linking


@pytest.mark.parametrize(
    "sender", ["447700900123@s.whatsapp.net", "447700900123:7@s.whatsapp.net", "8812@lid"]
)
def test_link_owner_links_the_handle_that_whatsapp_sends(owner, chats, cli, home, sender):
    (home.root / ".env").write_text("WHATSAPP_ALLOWED_USERS=+447700900123\n")
    (home.root / "whatsapp" / "session").mkdir(parents=True)
    (home.root / "whatsapp" / "session" / "lid-mapping-8812_reverse.json").write_text(
        '"447700900123"'
    )

    (linked,) = cli.json("install", "--link-owner", "--no-semantic")["linked_to_owner"]

    assert linked == "whatsapp:447700900123@s.whatsapp.net"
    assert lockers(dm(chats, "whatsapp", sender)) == {11}
    assert lockers(dm(chats, "whatsapp", "447700900123@lid")) == set()
    cli("alias", "remove", "whatsapp:+44 7700 900123")
    assert lockers(dm(chats, "whatsapp", sender)) == set()


@pytest.mark.parametrize("unlinked", ["telegram:2002", "telegram-2002"])
@pytest.mark.parametrize("linked", ["telegram:2002", "telegram-2002", " Telegram:2002 "])
def test_a_link_is_whole_and_so_is_its_removal(owner, chats, memory, linked, unlinked):
    chats.direct("2002", "Carol").say("My locker is 62", "")
    memory.remember("Her gym locker is 22", peer="telegram-2002")

    moved = memory.run("alias add", alias=linked, peer="user")["moved"]
    assert (moved["messages"], moved["facts"]) == (1, 1)
    assert lockers(chats.terminal()) == lockers(chats.direct("2002")) == {11, 22, 62}

    memory.run("alias remove", alias=unlinked)
    assert (lockers(chats.terminal()), lockers(chats.direct("2002"))) == ({11}, {22, 62})


def test_moving_an_account_never_takes_along_a_person_whom_it_was_linked_to(owner, chats, memory):
    memory.run("peer add", id="odile")
    memory.remember("Her locker is 22", peer="odile")
    memory.run("alias add", alias="telegram:2002", peer="odile")

    memory.run("alias add", alias="telegram:2002", peer="user")

    assert lockers(chats.direct("2002")) == {11}


@pytest.mark.parametrize("typed", ["Carol", "carol", "2002", "telegram:@Carol"])
def test_a_display_name_or_a_bare_id_is_refused_with_the_account(chats, cli, typed):
    chats.direct("2002", "Carol").say("Hello")

    refused = cli("alias", "add", typed, "--peer", "user")

    assert refused.code and "telegram:2002" in refused.err


def test_a_preview_changes_nothing_and_the_owner_cannot_be_unlinked(owner, chats, cli):
    chats.direct("2002").say("My locker is 62", "")

    assert "preview" in cli("alias", "add", "telegram:2002", "--peer", "user", "--dry-run").err
    assert "out of reach" in cli("alias", "remove", "user").err
    assert lockers(chats.terminal()) == {11}
