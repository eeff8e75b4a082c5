"""The static tables of commands, help and views agree with the operations and with the manual."""

import argparse
import inspect
import re
import subprocess
import sys
from dataclasses import fields
from fnmatch import fnmatchcase
from functools import partial
from typing import get_args, get_type_hints

import pytest

import deltos.cli
from deltos import errors
from deltos.interfaces.cli import output, parser, views
from deltos.interfaces.commands import COMMANDS, SERVERS, find
from deltos.operations.base import BadParameter
from tests.support.manual import DOCS

FIRST_WORDS = {name.split()[0] for name in COMMANDS}

LIST_IMPORTS = """
import sys
from deltos.interfaces.cli.main import main
try:
    main(sys.argv[1:])
except SystemExit:
    pass
print(*sys.modules)
"""


def imported_by(*arguments):
    done = subprocess.run(
        [sys.executable, "-c", LIST_IMPORTS, *arguments], capture_output=True, text=True, check=True
    )
    return set(done.stdout.splitlines()[-1].split())


def command_modules(modules):
    defining = {"deltos." + target.partition(":")[0] for target in COMMANDS.values()}
    return modules & defining - {parser.__name__}


@pytest.mark.parametrize("arguments", [[], ["--help"]])
def test_help_gives_each_common_command_one_line_and_fits_a_screen(cli, monkeypatch, arguments):
    monkeypatch.setenv("COLUMNS", "80")

    run = cli(*arguments)

    listed = re.findall(r"^  ([a-z]+) +[A-Z]", run.out, re.MULTILINE)
    assert run.code == 0 and "--help-all" in run.out
    assert 12 <= len(listed) <= 18 and set(listed) <= FIRST_WORDS
    assert len(run.out.splitlines()) <= 40 and max(map(len, run.out.splitlines())) <= 80


def test_help_all_lists_every_command_once(cli):
    run = cli("--help-all")

    listed = re.findall(r"^  ([a-z-]+(?: [a-z-]+)?)(?:  |$)", run.out, re.MULTILINE)
    assert run.code == 0 and sorted(listed) == sorted(COMMANDS)
    assert set(" ".join(parser.GROUPS.values()).split()) == FIRST_WORDS


@pytest.mark.parametrize("argument", ["--help", "--version", "recal"])
def test_help_and_a_mistyped_command_import_no_command(argument):
    assert command_modules(imported_by(argument)) == set()


def test_showing_a_result_imports_no_other_command(memory):
    modules = imported_by("peers")

    assert command_modules(modules) == {find("peers").run.__module__}
    assert not [name for name in modules if name.startswith(("deltos.contrib", "rich.progress"))]


def test_status_in_json_imports_neither_rich_nor_contrib(memory):
    modules = imported_by("status", "--json")

    assert not [name for name in modules if name.startswith(("rich", "deltos.contrib"))]


@pytest.mark.parametrize("before", [[], ["--db", "status"], ["--db=x.db"]])
def test_a_first_word_loads_all_its_subcommands_and_no_others(before):
    for first in FIRST_WORDS:
        own = {name for name in COMMANDS if name.split()[0] == first}
        assert set(parser.commands_for([*before, first, "--json"])) == own


def test_every_name_is_reached_through_hermes_s_parser(capsys):
    hermes = argparse.ArgumentParser(prog="hermes")
    deltos.cli.register_cli(hermes.add_subparsers().add_parser("deltos"))

    def printed(*words):
        with pytest.raises(SystemExit) as stop:
            deltos.cli.deltos_command(hermes.parse_args(["deltos", *words]))
        assert stop.value.code == 0
        return capsys.readouterr().out

    assert "hermes deltos recall --help" in printed("--help-all")
    for name in COMMANDS:
        assert printed(*name.split(), "--help").startswith(f"usage: hermes deltos {name}")


def test_each_operation_has_the_name_that_the_table_gives_it():
    assert [name for name in COMMANDS if find(name).name != name] == []


def test_every_entry_in_the_table_of_views_matches_a_command():
    assert [key for key in views.VIEWS if not any(fnmatchcase(n, key) for n in COMMANDS)] == []


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - SERVERS))
def test_a_view_takes_what_its_command_returns(name):
    view, returned = views.view_for(name), get_type_hints(find(name).run)["return"]
    types = [each for each in get_args(returned) or [returned] if each is not type(None)]

    if isinstance(view, partial):
        assert set(view.keywords["headings"]) <= {field.name for field in fields(types[0])}
    elif view is not output.show_fields:
        taken = str(next(iter(inspect.signature(view).parameters.values())).annotation)
        assert all(each.__name__ in taken for each in types)


def test_memory_run_reaches_every_command_but_those_that_the_manual_excepts(memory):
    manual = " ".join((DOCS / "python.md").read_text("utf-8").split())
    excepted = re.findall(r"`(.+?)`", re.search(r"runs every command except ([^,]+),", manual)[1])
    refused = []

    for name in COMMANDS:
        # An unknown parameter stops each command after it is found, and before it does anything.
        with pytest.raises(errors.InvalidInput) as raised:
            memory.run(name, no_such_parameter=1)
        if not isinstance(raised.value, BadParameter):
            assert "never returns" in str(raised.value)
            refused.append(name)

    assert sorted(refused) == sorted(excepted)


def test_memory_run_runs_the_commands_of_the_terminal_the_host_and_contrib(memory, home):
    assert len(memory.run("demo")["checked"]) == 9
    assert "complete -o default" in memory.run("completion", shell="bash")
    assert memory.run("install")["plugin"] == str(home.plugin)
    assert memory.run("schedule")["jobs"] == []
    assert memory.run("policy list") == []
    assert memory.run("uninstall")["plugin_removed"]
