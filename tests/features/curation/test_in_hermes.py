"""With the real `hermes` command, its cron and its plugin loader, and a scripted model."""

import json
import os
import sys
import time
from pathlib import Path

import pytest

import deltos
from deltos.hosts.hermes import installation


@pytest.fixture
def curating(model, curator):
    """The scripted model answers packets as the curator does, and chats as usual."""

    def reply(request):
        is_packet = "memory of an assistant tidy" in request["messages"][0]["content"]
        return curator(request["messages"]) if is_packet else "Noted."

    model.default = reply


@pytest.fixture
def scheduler(hermes, cli, monkeypatch):
    """`deltos`, where it finds a `hermes` that contacts nothing."""
    environment = hermes.environment
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    return cli


def concerns(cli):
    return " ".join(concern["message"] for concern in cli.json("status")["concerns"])


def test_the_cron_job_gives_the_next_chat_its_new_card(
    hermes, scheduler, home, chats, model, curating
):
    chat = chats.terminal()
    chat.say("I keep two beehives")
    chat.provider.on_session_end([])
    # Cron strips this variable from a script's environment. The model's name shows if it is back.
    (home.root / ".env").write_text("OPENAI_API_KEY=from-the-env-file\n")
    home.config.write_text(home.config.read_text().replace("fake", '"${OPENAI_API_KEY}"'))
    (job,) = scheduler.json("schedule", "create", "--at", "04:30")["jobs"]
    assert (job["schedule"], job["mode"]) == ("30 4 * * *", "autonomous")

    hermes("cron", "run", job["name"])
    hermes("-z", "Good morning")

    assert model.requests[0]["model"] == "from-the-env-file"
    assert "## Card" in model.last_prompt()
    assert "Does keep two beehives" in model.last_prompt()
    (output,) = (home.root / "cron" / "output").rglob("*.md")
    assert "1 learned" in output.read_text()
    assert "deltos undo run_" in output.read_text()


def test_a_job_is_replaced_and_removed_and_status_follows(scheduler, home, chats):
    chats.terminal().say("Hello")
    assert "Learning is off" in concerns(scheduler)
    scheduler.json("schedule", "create")
    flags = ["--every", "6h", "--report-only", "--deliver", "telegram:1001"]

    (job,) = scheduler.json("schedule", "create", *flags)["jobs"]

    assert (job["schedule"], job["mode"]) == ("every 360m", "report-only")
    assert job["deliver"] == "telegram:1001"
    assert "gateway is not running" in concerns(scheduler)
    for beat, is_running in (
        ("", False),
        (f"{time.time()} 4242\n", True),
        (str(time.time()), True),
    ):
        (home.root / "cron" / "ticker_heartbeat").write_text(beat)
        assert ("maintenance" not in concerns(scheduler)) == is_running
    assert scheduler.json("schedule", "remove")["jobs"] == []
    assert list((home.root / "scripts").iterdir()) == []
    scheduler.json("config", "maintain_every_turns", "5")
    assert "maintenance" not in concerns(scheduler)


@pytest.mark.parametrize(
    "flags", [["--at", "25:00"], ["--every", "6 months"], ["--at", "3:00", "--every", "6h"]]
)
def test_a_time_that_makes_no_sense_creates_nothing(cli, home, flags):
    assert cli("schedule", "create", *flags).code == 2
    assert not home.root.exists()


def test_maintain_and_ask_use_the_users_model(hermes, chats, model):
    chats.terminal().say("I keep two beehives")
    model.default = 400

    down = hermes("deltos", "maintain", "--apply", "--min-messages", "1", check=False)

    assert (down.returncode, "HTTP 400" in down.stdout) == (1, True)

    def answer(request):
        ref = json.loads(request["messages"][1]["content"])["memories"][0]["ref"]
        return json.dumps({"answer": "Two.", "refs": [ref]})

    model.default = answer
    printed = hermes("deltos", "ask", "How many beehives?").stdout
    assert printed.startswith("Two.\n")
    assert "you: I keep two beehives [" in printed


def test_without_cron_every_nth_turn_maintains_in_the_background(hermes, cli, desk, curating):
    cli.json("config", "maintain_every_turns", "2")

    calls = hermes.python(
        "import os\n"
        "from plugins.memory import load_memory_provider\n"
        "import threading\n"
        "for text in ('I keep bees', 'I sail', 'I row'):\n"
        "    provider = load_memory_provider('deltos')\n"
        "    provider.initialize(text, platform='cli', hermes_home=os.environ['HERMES_HOME'])\n"
        "    provider.sync_turn(text, 'Noted.', session_id=text)\n"
        "    jobs = [t for t in threading.enumerate() if t.name == 'deltos-maintenance']\n"
        "    print(len([job.join() for job in jobs]))\n"
    )

    assert calls.stdout.split() == ["0", "1", "0"]
    assert sorted(desk.card()) == ["Does keep bees", "Does sail"]


@pytest.mark.parametrize("chosen", ["fake", "cheap"])
def test_a_short_lived_hermes_learns_at_its_next_start(hermes, cli, home, model, curating, chosen):
    cli.json("config", "learning", "true")
    if chosen == "cheap":
        block = f'deltos: {{model: cheap, base_url: "{model.url}", api_key: x}}, '
        home.config.write_text(
            home.config.read_text().replace("auxiliary: {", "auxiliary: {" + block)
        )

    for prompt in ("I keep two beehives", "Good morning", "Good evening"):
        hermes("-z", prompt)

    assert "Does keep two beehives" in model.last_prompt()
    learning = [r for r in model.requests if "learning-packet" in r["messages"][-1]["content"]]
    assert ([r["model"] for r in learning], model.requests[-1]["model"]) == ([chosen], "fake")
    status = cli.json("status")
    assert (status["learning"]["model_calls"], status["incidents"]) == (1, [])


def test_without_hermes_the_message_says_how_to_run_it(cli, chats, monkeypatch):
    monkeypatch.setitem(sys.modules, "agent.plugin_llm", None)
    chats.terminal().say("I keep bees")

    run = cli("ask", "What do I keep?")

    assert (run.code, "put `hermes` before" in run.err) == (1, True)


def test_the_shim_serves_a_config_that_names_local_memory(hermes, cli, home, model):
    installation.remove_plugin(home)
    installation.set_provider(home, "local_memory")
    folder = home.root / "plugins" / "local_memory"
    folder.mkdir()
    (folder / "__init__.py").write_text("# the old shim\n")

    assert cli.json("install-shim")["shim"] == str(folder / "__init__.py")
    hermes("-z", "The boat is called Marmalade.")

    assert "Marmalade" in hermes("local_memory", "recall", "boat").stdout
    assert (folder / "__init__.py.before-deltos").read_text() == "# the old shim\n"


def test_a_shim_can_point_at_a_checkout(hermes, cli, home, tmp_path):
    assert cli("install-shim", "--package-root", tmp_path).code == 1

    cli.json("install-shim", "--package-root", Path(deltos.__file__).parents[1])

    assert not (home.plugin / "store").exists()
    load = "from plugins.memory import load_memory_provider as load; print(load('deltos').name)"
    assert hermes.python(load).stdout == "deltos\n"
