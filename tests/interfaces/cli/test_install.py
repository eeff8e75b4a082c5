import io
import json
import subprocess
import sys
import tomllib
from importlib.metadata import entry_points
from types import SimpleNamespace

import pytest

from deltos.hosts.hermes import installation
from deltos.hosts.hermes.home import memory_section
from deltos.model.release import VERSION
from deltos.store import migrations

CONFIG = """\
# My settings
model:
  default: "some-model"   # the good one
toolsets:
  - memory
display: {tool_progress: off}
memory:
  provider: honcho
  nudge_interval: 5
"""


@pytest.fixture
def configured(home):
    home.root.mkdir()
    home.config.write_text(CONFIG)


def test_install_leaves_config_yaml_alone_without_activate(cli, home, configured):
    installed = cli.json("install")

    assert home.config.read_text() == CONFIG
    assert not installed["active"] and home.store.exists()
    assert f"version: {VERSION}" in (home.plugin / "plugin.yaml").read_text()


def test_activate_changes_one_line(cli, home, configured):
    cli("install", "--activate")

    assert home.config.read_text() == CONFIG.replace("honcho", "deltos")


@pytest.mark.parametrize(
    "text", [None, "", "# Only a comment\n", "memory:\n", "model: x\r\n", "memory: {provider: ''}"]
)
def test_activate_copes_with_any_config(cli, home, text):
    home.root.mkdir()
    if text is not None:
        home.config.write_text(text)

    cli("install", "--activate")

    assert memory_section(home)["provider"] == "deltos"
    assert ("comment" in home.config.read_text()) == ("comment" in (text or ""))


def test_a_broken_config_yaml_is_named_and_nothing_is_installed(cli, home):
    home.root.mkdir()
    home.config.write_text("model: x\nmemory: [oops\n")

    run = cli("install", "--activate")

    assert run.code == 1 and "config.yaml, line" in run.err
    assert not home.plugin.exists()


def test_installing_again_upgrades_and_uninstalling_keeps_the_data(cli, home):
    cli("install", "--activate")
    cli("fact", "add", "Keeps bees")
    (home.plugin / "left_over.py").touch()
    (home.plugin / "plugin.yaml").write_text("name: deltos\nversion: 0.0.1\n")
    assert "older" in cli("status").out

    assert cli.json("install")["replaced_version"] == "0.0.1"
    assert not (home.plugin / "left_over.py").exists()

    cli("uninstall")
    assert not home.plugin.exists() and not memory_section(home)["provider"]
    assert cli.json("facts")[0]["content"] == "Keeps bees"


def test_a_command_that_migrates_upgrades_an_older_plugin_first(cli, home, monkeypatch, tmp_path):
    cli("install")
    (home.plugin / "plugin.yaml").write_text("name: deltos\nversion: 0.0.1\n")
    (tmp_path / "next").mkdir()
    (tmp_path / "next" / "1.sql").write_text("CREATE TABLE added (x);\n")
    monkeypatch.setattr(migrations, "_MIGRATIONS", [*migrations._MIGRATIONS, tmp_path / "next"])
    monkeypatch.setattr(migrations, "FORMAT", migrations.FORMAT + 1)

    run = cli("peers")

    assert run.code == 0 and "Upgraded the plugin" in run.err
    assert VERSION in (home.plugin / "plugin.yaml").read_text()


def test_another_plugin_s_directory_is_not_overwritten(cli, home):
    home.plugin.mkdir(parents=True)
    (home.plugin / "mine.py").touch()

    assert cli("install").code == cli("uninstall").code == 1
    assert (home.plugin / "mine.py").exists()


@pytest.mark.parametrize(
    ("users", "linked"), [('"1001"', ["telegram:1001"]), ("1001, 1002", []), ("*", [])]
)
def test_install_offers_to_link_the_gateway_s_only_user(cli, home, users, linked):
    home.root.mkdir()
    (home.root / ".env").write_text(f"TELEGRAM_ALLOWED_USERS={users}\n# SLACK_ALLOWED_USERS=U1\n")

    offered = [step for step in cli.json("install")["next_steps"] if "alias add" in step]

    assert len(offered) == len(linked)
    assert cli.json("install", "--link-owner")["linked_to_owner"] == linked


def test_nothing_is_installed_into_an_environment_that_hermes_manages(cli, home):
    (home.root / "installs" / "key" / "environments").mkdir(parents=True)

    assert "hermes memory setup" in cli.json("install", "--semantic")["semantic"]


def test_the_entry_point_registers_a_new_provider_each_time():
    (entry,) = entry_points(group="hermes_agent.memory_providers", name="deltos")
    providers = []

    for _ in range(2):
        entry.load()(SimpleNamespace(register_memory_provider=providers.append))

    assert providers[0].name == "deltos" and providers[0] is not providers[1]


@pytest.mark.parametrize(("answer", "linked"), [("y", ["telegram:1001"]), ("n", [])])
def test_at_a_terminal_install_asks_before_linking(cli, home, monkeypatch, answer, linked):
    home.root.mkdir()
    (home.root / ".env").write_text("TELEGRAM_ALLOWED_USERS=1001\n")
    keyboard = io.StringIO(f"{answer}\n")
    keyboard.isatty = lambda: True
    monkeypatch.setattr(sys, "stdin", keyboard)

    assert cli.json("install", "--no-semantic")["linked_to_owner"] == linked


def test_the_console_script_and_the_one_that_release_0_1_wrote_both_run():
    project = tomllib.loads((installation.PACKAGE.parents[1] / "pyproject.toml").read_text("utf-8"))

    for target in (project["project"]["scripts"]["deltos"], "deltos.terminal.main:main"):
        module, function = target.split(":")
        script = f"import sys; from {module} import {function}; sys.exit({function}())"
        printed = subprocess.check_output([sys.executable, "-c", script, "--version"], text=True)
        assert printed.strip() == f"deltos {VERSION}"


#: What an installed shim does: import by name, in a package whose `__init__.py` has not run.
AS_A_SHIM = """
import importlib, sys, types
sys.modules["shimmed"] = types.ModuleType("shimmed")
sys.modules["shimmed"].__path__ = [sys.argv[1]]
context = types.SimpleNamespace(register_memory_provider=lambda provider: print(provider.name))
importlib.import_module("shimmed.hermes.provider").register_with(context, "local_memory")
importlib.import_module("shimmed.terminal.main").main(["status", "--json"])
assert "deltos" not in sys.modules
"""


def test_a_shim_of_release_0_1_finds_the_provider_and_the_commands_in_the_plugin(cli, home):
    cli("install", "--activate")

    printed = subprocess.check_output([sys.executable, "-c", AS_A_SHIM, home.plugin], text=True)

    name, _, status = printed.partition("\n")
    assert name == "local_memory" and json.loads(status)["status"] == "ok"
