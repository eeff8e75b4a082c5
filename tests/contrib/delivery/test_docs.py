"""Each page's examples run in order, and print what the page says. `...` stands for any text."""

import doctest
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from deltos.contrib.delivery.model import Decision, RenderStatus
from deltos.contrib.delivery.renderer import languages

DOCS = Path(__file__).parents[3] / "docs"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["rendering", "admission", "policies", "outside-indexes"])
def test_the_examples(page, tmp_path, monkeypatch, capsys, cli):
    monkeypatch.chdir(tmp_path)
    names, compared = {}, []
    for language, code in BLOCK.findall((DOCS / f"{page}.md").read_text("utf-8")):
        if language == "python":
            exec(code, names)
        elif language == "text":
            compared.append((code, capsys.readouterr().out))
        elif language == "console":
            command, _, expected = code.partition("\n")
            compared.append((expected, cli(*shlex.split(command)[2:]).out))
    assert compared
    for expected, printed in compared:
        assert doctest.OutputChecker().check_output(expected, printed, doctest.ELLIPSIS), printed


@pytest.mark.parametrize(("page", "values"), [("rendering", RenderStatus), ("admission", Decision)])
def test_every_outcome_has_its_row(page, values):
    text = (DOCS / f"{page}.md").read_text("utf-8")
    assert [value for value in values if f"\n| `{value}` |" not in text] == []


def test_the_stated_length_of_a_notice():
    lengths = [len(n.split()) for each in languages().values() for n in each.notices.values()]
    stated = f"of {min(lengths)} to {max(lengths)} words"
    assert stated in (DOCS / "admission.md").read_text("utf-8")


def test_a_hermes_turn_imports_none_of_this():
    turn = """
import os, sys
from deltos.hermes.provider import DeltosProvider
provider = DeltosProvider()
provider.initialize("s", hermes_home=os.environ["HERMES_HOME"], platform="cli")
provider.prefetch("Where is the kiln?")
provider.handle_tool_call("memory_search", {"query": "kiln"})
provider.sync_turn("Where is the kiln?", "In the shed.")
provider.shutdown()
print(*sys.modules)
"""
    run = subprocess.run([sys.executable, "-c", turn], capture_output=True, text=True, check=True)
    modules = run.stdout.split()
    assert "deltos.retrieval.context" in modules
    assert [
        name
        for name in modules
        if name.startswith(("deltos.contrib.delivery", "deltos.contrib.policies"))
    ] == []
