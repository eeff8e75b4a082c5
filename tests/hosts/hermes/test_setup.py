"""`deltos setup`, and Deltos's place among Hermes's plugins, forms and updates."""

import io
import json
import os
import sys
import tomllib
from types import SimpleNamespace

import pytest

import deltos
from deltos.hosts.hermes import guided_setup, installation
from deltos.hosts.hermes.home import FORM_KEYS, Home, allowed_accounts, config, provider_name
from deltos.model.settings import DEFAULT_MODEL, MULTILINGUAL_MODEL, Settings
from deltos.runtime import settings_file
from tests.features.importers.test_hermes_sessions import History
from tests.support.hermes import committed_source
from tests.support.needs import need_hermes

CONFIG = "# Mine\nmemory:\n  provider: mem0\n"


@pytest.fixture
def history(home):
    """A home with another provider, a terminal conversation and one with Odile on Telegram."""
    need_hermes()
    from hermes_state import SessionDB

    db = SessionDB(home.history)
    if not home.config.exists():
        home.config.write_text(CONFIG)
    history = History(db)
    history.open("one")
    history.talk("one", "I'm allergic to peanuts.", "Noted.", "We adopted a kitten.", "Lovely.")
    history.gateway("two", "1001", "1001", "dm", name="Odile")
    history.talk("two", "My locker is number 11.", "Noted.")
    yield history
    db.close()


@pytest.fixture
def typing(monkeypatch):
    """Puts a terminal on standard input, at which these lines are typed."""

    def type_(*lines):
        keyboard = io.StringIO("".join(f"{line}\n" for line in lines))
        keyboard.isatty = lambda: True
        monkeypatch.setattr(sys, "stdin", keyboard)

    return type_


def files(home):
    return {
        path: path.read_bytes()
        for path in home.root.rglob("*")
        if path.is_file() and not path.name.startswith("state.db")
    }


def owners_accounts(cli):
    return cli.json("status")["people"]["owner_accounts"]


def test_yes_imports_and_activates_but_links_nobody_and_spends_nothing(cli, home, history):
    (home.root / ".env").write_text("TELEGRAM_ALLOWED_USERS=1001\n")

    run = cli("setup", "--yes")

    assert run.code == 0 and home.config.read_text() == CONFIG.replace("mem0", "deltos")
    assert "Imported 6 messages, 2 conversations" in run.out
    assert "allergic to peanuts" in run.out.partition("knows about you")[2]
    assert "locker" not in run.out and run.out.endswith("All is well.\n")
    assert "deltos alias add telegram:1001 --peer user" in run.out and not owners_accounts(cli)
    assert "Learning is off" in run.out and not cli.json("config")["learning"]
    assert cli("doctor").code == 0 and cli.json("status")["status"] == "ok"


def test_a_second_run_adds_nothing_and_keeps_what_was_chosen(cli, history, monkeypatch):
    monkeypatch.setenv("TZ", "Europe/Paris")
    assert "you pay" in cli("setup", "--yes", "--learn").out
    before = cli.json("status")["counts"], cli.json("config")
    monkeypatch.setenv("TZ", "Asia/Tokyo")

    assert cli.json("setup", "--yes")["imported"]["run"] is None

    assert (cli.json("status")["counts"], cli.json("config")) == before
    assert before[1]["learning"] and before[1]["timezone"] == "Europe/Paris"


def test_hermes_s_notes_are_held_once_and_follow_their_file(cli, chats, home, history):
    home.memories.mkdir()
    (home.memories / "USER.md").write_text("Lives in Wellington")

    assert "Lives in Wellington" in cli("setup", "--yes").out.partition("knows about you")[2]
    (home.memories / "USER.md").write_text("Lives in Dunedin")
    block = chats.terminal().say("Which city do I live in?")

    assert "Wellington" not in block
    assert [fact["content"] for fact in cli.json("facts")] == ["Lives in Dunedin"]


def test_a_second_run_gives_nobody_what_hermes_noted_in_another_chat(cli, chats, home, history):
    cli("setup", "--yes")
    odile = chats.direct("1001").provider
    home.memories.mkdir()
    (home.memories / "MEMORY.md").write_text("Odile is seeing a therapist")
    odile.on_memory_write("add", "memory", "Odile is seeing a therapist")

    cli("setup", "--yes")

    assert "therapist" in cli("recall", "therapist", "--peer", "telegram:1001").out
    assert "therapist" not in cli("recall", "therapist", "--peer", "user").out


def test_notes_that_hermes_no_longer_uses_are_imported(cli, home, history):
    home.config.write_text("memory: {memory_enabled: false, user_profile_enabled: false}\n")
    home.memories.mkdir()
    (home.memories / "USER.md").write_text("Lives in Wellington")

    cli("setup", "--yes")

    assert "Wellington" in cli("card", "show", "--peer", "user").out


@pytest.mark.parametrize("has_terminal", [False, True])
def test_without_a_yes_the_plan_is_shown_and_nothing_changes(
    cli, home, history, typing, has_terminal
):
    before = files(home)
    if has_terminal:
        typing("n")

    run = cli("setup")

    assert run.code == 0 and files(home) == before
    assert (run.out + run.err).count("in place of mem0") == 1


def test_at_a_terminal_it_asks_for_the_zone_the_people_and_learning(cli, history, typing):
    typing("y", "Aukland", "Pacific/Auckland", "y", "y", "y")

    run = cli("setup")

    assert "Is Odile (telegram:1001) you?" in run.err and "you pay" in run.err
    settings = cli.json("config")
    assert settings["single_user"] and settings["learning"]
    assert settings["timezone"] == "Pacific/Auckland" and owners_accounts(cli) == "telegram:1001"


def test_an_account_that_is_someone_else_ends_single_user(cli, chats, history, typing):
    typing("y", "", "y", "n", "n")

    assert cli("setup").code == 0

    assert not cli.json("config")["single_user"]
    assert "peanuts" not in chats.direct("1001").begin("What am I allergic to?")


def test_a_failed_import_leaves_the_earlier_provider_and_set_up_goes_on_later(cli, home, history):
    (home.root / "memory_store.db").write_text("not a database" * 100)

    run = cli("setup", "--yes")

    assert run.code == 1 and "--skip holographic" in run.err and "keeps mem0" in run.err
    assert home.config.read_text() == CONFIG
    assert cli("setup", "--yes", "--skip", "holographic").code == 0
    assert provider_name(home) == "deltos"


def test_an_interruption_leaves_the_earlier_provider(cli, home, history, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(guided_setup._Setup, "_add_semantic", interrupt)
        assert cli("setup", "--yes").code == 130
    assert home.config.read_text() == CONFIG

    assert cli("setup", "--yes").code == 0 and cli.json("status")["counts"]["messages"] == 6


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model: x\nmemory: [oops\n", "not valid YAML. Correct it with `hermes config edit`"),
        ("- a list\n", "holds no settings"),
        ("plugins: {disabled: [deltos]}\n", "plugins.disabled"),
    ],
)
def test_a_config_that_cannot_work_gets_one_message(cli, home, text, expected):
    home.root.mkdir()
    home.config.write_text(text)

    run = cli("setup", "--yes")

    assert run.code == 1 and expected in run.err and len(run.err.splitlines()) == 1
    assert list(home.root.iterdir()) == [home.config]


def test_a_missing_hermes_and_a_mistyped_home_are_named(cli, home, tmp_path, monkeypatch):
    need_hermes()
    assert "no Hermes home at" in cli("setup", "--yes", "--hermes-home", tmp_path / "typo").err
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))

    run = cli("setup", "--yes")

    assert run.code == 1 and "Install Hermes first" in run.err and not home.root.exists()


def test_a_store_outside_a_home_is_refused(cli, home, history, tmp_path):
    run = cli("--db", tmp_path / "trial.db", "setup", "--yes")

    assert run.code == 1 and "Leave out --db" in run.err and not home.plugin.exists()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
def test_a_store_that_hermes_unpacked_from_its_backup_is_made_private(cli, home, history):
    cli("setup", "--yes")
    home.store.chmod(0o644)

    assert cli("setup", "--yes").code == 0 and home.store.stat().st_mode & 0o077 == 0


def test_a_read_only_home_is_named(cli, home, monkeypatch):
    home.root.mkdir()
    home.config.write_text(CONFIG)
    # Permissions do not bind root, as whom containers run the tests.
    monkeypatch.setattr(os, "access", lambda path, mode: path != home.root)

    run = cli("setup", "--yes")

    assert run.code == 1 and f"{home.root} is read-only" in run.err and not home.plugin.exists()


def test_the_profile_that_hermes_uses_is_the_one_that_is_set_up(cli, tmp_path, monkeypatch):
    monkeypatch.delenv("HERMES_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    work = Home(tmp_path / ".hermes" / "profiles" / "work")
    work.root.mkdir(parents=True)
    work.config.write_text(CONFIG)
    (work.base / "active_profile").write_text("work\n")

    assert cli.json("setup")["home"] == str(work.root)


def test_without_a_network_it_finishes_by_words_and_offers_the_model_for_the_language(
    cli, history, monkeypatch
):
    monkeypatch.setenv("DELTOS_SEMANTIC", "auto")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    history.open("drei")
    for day in range(14):
        history.talk("drei", f"Ich habe am {day}. mit meiner Schwester telefoniert.", "Schön.")

    run = cli("setup", "--yes")

    assert run.code == 0 and run.out.endswith("All is well.\n")
    assert "searched by words for now" in run.out and "cannot be fetched" in run.out
    assert MULTILINGUAL_MODEL in run.out
    assert cli.json("config")["embedding_model"] == DEFAULT_MODEL
    assert "peanuts" in cli("recall", "peanuts").out


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_after_set_up_a_real_turn_recalls_imported_history_by_meaning(
    source, cli, hermes, history, model, semantic, request, tmp_path
):
    installation.set_provider(hermes.home, "")
    installation.remove_plugin(hermes.home)

    if source == "wheel":
        run = hermes.run([request.getfixturevalue("installed"), "setup", "--yes"])
    else:
        hermes("plugins", "install", f"{committed_source(tmp_path).as_uri()}#src/deltos")
        hermes("memory", "setup", "deltos")
        run = hermes("deltos", "setup", "--yes")

    assert "Search by meaning is on" in run.stdout and run.stdout.endswith("All is well.\n")
    assert cli.json("status")["semantic"]["backlog"] == 0
    hermes("-z", "Which pet do we have?")
    assert "adopted a kitten" in model.last_prompt().partition("## Relevant now")[2]


def test_hermes_memory_setup_in_a_script_activates_and_prints_the_rest(hermes, home):
    installation.set_provider(home, "")

    printed = hermes("memory", "setup", "deltos").stdout

    assert provider_name(home) == "deltos" and "hermes deltos setup --yes" in printed


def test_hermes_memory_setup_at_a_terminal_runs_the_set_up(cli, chats, home, history, typing):
    typing("y", "", "n", "n", "n")

    chats.terminal().provider.post_setup(str(home.root), {})

    assert provider_name(home) == "deltos" and cli.json("status")["counts"]["messages"] == 6


# Updates, and environments that Hermes manages


def test_the_manifest_that_an_update_brings_declares_the_embedding_library():
    from ruamel.yaml import YAML

    manifest = YAML(typ="safe").load(installation.PACKAGE / "plugin.yaml")
    project = tomllib.loads((installation.PACKAGE.parents[1] / "pyproject.toml").read_text("utf-8"))

    (declared,) = (each.partition(";")[0] for each in manifest["python_dependencies"])
    assert declared == installation.SEMANTIC_REQUIREMENT
    assert declared in project["project"]["optional-dependencies"]["semantic"]


def test_the_manifest_declares_the_hooks_that_are_registered_as_the_catalog_demands():
    from ruamel.yaml import YAML

    hooks = []
    deltos.register(SimpleNamespace(register_hook=lambda name, _: hooks.append(name)))

    assert YAML(typ="safe").load(installation.PACKAGE / "plugin.yaml")["provides_hooks"] == hooks


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for `hermes` is a shell script")
def test_a_named_profile_of_a_managed_install_leaves_installing_to_hermes(
    cli, home, tmp_path, monkeypatch
):
    work, log = Home(home.root / "profiles" / "work"), tmp_path / "log"
    work.root.mkdir(parents=True)
    (home.root / "installs" / "key" / "environments").mkdir(parents=True)
    (programs := tmp_path / "bin").mkdir()
    for name in ("hermes", "uv"):
        (programs / name).write_text(f'#!/bin/sh\necho {name} "$1" "$2" >> {log}\n')
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.setenv("DELTOS_SEMANTIC", "auto")

    assert cli("setup", "--yes", "--hermes-home", work.root).code == 0

    assert log.read_text().splitlines() == ["hermes memory setup", "hermes deltos --db"]


@pytest.mark.skipif(os.name == "nt", reason="the stand-ins for the programs are shell scripts")
def test_a_library_that_cannot_be_installed_is_reported_with_its_cause(
    cli, home, tmp_path, monkeypatch
):
    home.root.mkdir()
    (programs := tmp_path / "bin").mkdir()
    scripts = {
        "hermes": f"#!{programs}/python\n",
        "python": "#!/bin/sh\nexit 1\n",
        "uv": "#!/bin/sh\nprintf 'error: No space left\\n\\nhint: try --help\\n' >&2; exit 2\n",
    }
    for name, script in scripts.items():
        (programs / name).write_text(script)
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.delitem(sys.modules, "hermes_cli.main", raising=False)
    monkeypatch.setenv("DELTOS_SEMANTIC", "auto")

    run = cli("setup", "--yes")

    assert run.code == 0 and "No space left" in run.out and provider_name(home) == "deltos"


def test_allowed_users_come_from_hermes_and_never_from_its_file(home, tmp_path):
    need_hermes()
    from agent import secret_scope

    other = Home(tmp_path / "other")
    other.root.mkdir()
    (other.root / ".env").write_text("TELEGRAM_ALLOWED_USERS=1001\n")
    assert allowed_accounts(other, "telegram") == []

    token = secret_scope.set_secret_scope(secret_scope.build_profile_secret_scope(other.root))
    try:
        assert allowed_accounts(other, "telegram") == ["telegram:1001"]
    finally:
        secret_scope.reset_secret_scope(token)


@pytest.mark.parametrize(
    "text",
    [
        "memory:\n  nudge_interval: 5\n  provider: deltos  # mine\nmodel: x\n",
        "memory:\r\n    provider: 'deltos'\r\n",
        "memory: {provider: deltos}\n",
        "memory:\n  other:\n    provider: deltos\n  provider: mem0\n",
        "memory:\n  nudge_interval: 5\nmodel:\n  provider: deltos\n",
    ],
)
def test_the_quick_reading_of_the_provider_agrees_with_yaml(home, text):
    home.root.mkdir()
    home.config.write_bytes(text.encode())

    assert provider_name(home) == config(home)["memory"].get("provider")


def test_doctor_reads_all_of_config_yaml(cli, home):
    cli("install", "--activate")
    home.config.write_text(home.config.read_text() + "model: [oops\n")

    assert "not valid YAML" in cli("doctor").out


# The desktop app's form


def save_in_form(home, **values):
    """Do as the app does: change some keys of its file, and remove those that were cleared."""
    path = home.settings_form.path
    path.parent.mkdir(parents=True, exist_ok=True)
    merged = (json.loads(path.read_text()) if path.exists() else {}) | values
    path.write_text(json.dumps({key: v for key, v in merged.items() if v is not None}))


def test_the_form_has_the_settings_with_their_defaults_and_choices():
    need_hermes()
    from deltos.config_schema import CONFIG_SCHEMA

    assert sorted(each.key for each in CONFIG_SCHEMA.fields) == sorted(FORM_KEYS)
    for each in CONFIG_SCHEMA.fields:
        assert Settings(**{each.key: each.default or None}).model_dump() == Settings().model_dump()
        choices = Settings.model_json_schema()["properties"][each.key].get("enum", [])
        assert sorted(option.value for option in each.options) == sorted(choices)


def test_the_form_the_command_and_an_editor_each_have_the_last_word(cli, home, chats):
    chat = chats.terminal()
    cli("config", "context_budget", 3000)
    cli("config", "retention_days", 30)
    assert json.loads(home.settings_form.path.read_text())["context_budget"] == 3000

    save_in_form(home, context_budget=2000, retention_days=None)
    live = chat.provider.session.engine
    assert (live.settings.context_budget, live.settings.retention_days) == (2000, None)

    cli("config", "context_budget", 1000)
    assert live.settings.context_budget == 1000
    settings_file.path_for(home.store).write_text('{"context_budget": 500}')
    assert live.settings.context_budget == 500


def test_a_wrong_value_in_the_form_is_reported_and_memory_goes_on(cli, home):
    cli("install", "--activate")
    save_in_form(home, context_budget=5, learning=True)

    assert "context_budget" in cli("doctor").out
    assert cli.json("config")["context_budget"] == 4000 and cli.json("config")["learning"]


def test_a_cloned_profile_has_the_settings_that_its_form_shows(cli, home):
    cli("config", "save_messages", "false")
    settings_file.path_for(home.store).unlink()  # A clone gets the form's file, and no store.

    assert not cli.json("config")["save_messages"]
