"""The manual's examples run, its links lead somewhere, and its generated pages are current.

Pages whose examples need a server or sample files are tested beside their feature.
"""

import re
import shlex

import pytest

from deltos.interfaces.cli import parser
from tests.support import reference
from tests.support.manual import DOCS, blocks, page

PAGES = sorted([*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")])


@pytest.mark.parametrize("name", ["setup", "everyday", "privacy", "forgetting", "settings"])
def test_the_commands_run(name, cli, chats, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli.json("install", "--activate")
    cli.json("config", "maintain_every_turns", 20)
    chats.terminal().say("My bees swarmed this morning.")
    commands = "".join(blocks(page(name), "sh")).splitlines()
    assert commands
    for command in commands:
        run = cli(*shlex.split(command, comments=True)[1:])
        assert run.code == 0, (command, run.out, run.err)


def test_the_block_that_is_shown_is_the_one_that_is_given(cli, chats):
    def without_dates_and_refs(text):
        return re.sub(r"\d{4}-\d\d-\d\d|\[\w{8}\]", "", text).strip()

    chats.terminal().say("My bees swarmed this morning.")
    for command in blocks(page("everyday"), "sh")[0].splitlines():
        given = cli(*shlex.split(command)[1:]).out
    (shown,) = blocks(page("everyday"), "text")
    assert without_dates_and_refs(given) == without_dates_and_refs(shown)


def test_the_python_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for code in blocks(page("python"), "python"):
        exec(code, {})
    assert capsys.readouterr().out == "version_not_current\n"


@pytest.mark.parametrize("name", reference.PAGES)
def test_a_generated_page_is_current(name):
    assert page(name) == reference.PAGES[name](), "run `python -m tests.support.reference`"


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        target = path.parent / file if file else path
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_commands_and_flags_in_the_text_exist(path):
    known = {words: following for words, _, following in parser.walk(parser.build())}
    for mention in re.findall(r"`(?:hermes )?deltos\s+([a-z][^`]*)`", path.read_text("utf-8")):
        words = tuple(mention.split())
        command = max((each for each in known if words[: len(each)] == each), key=len)
        assert command, mention
        assert {word for word in words if word.startswith("--")} <= set(known[command]), mention


def test_the_readme_lists_every_page():
    readme = (DOCS.parent / "README.md").read_text("utf-8")
    assert [path.name for path in DOCS.glob("*.md") if f"(docs/{path.name})" not in readme] == []
