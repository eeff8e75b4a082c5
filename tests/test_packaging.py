"""What a user installs: a wheel, in an environment of its own, without any extra."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PLUGIN = ROOT / "src" / "deltos"

LOAD_WITHOUT_UNIX = """
import builtins, importlib, pkgutil, deltos
real = builtins.__import__

def guarded(name, globals=None, *rest, **named):
    unix = name in ("fcntl", "pwd", "grp", "resource", "termios", "tty", "pty", "posix", "syslog")
    assert not (unix and (globals or {}).get("__name__", "").startswith("deltos")), name
    return real(name, globals, *rest, **named)

builtins.__import__ = guarded
modules = pkgutil.walk_packages(deltos.__path__, "deltos.")
print(len([importlib.import_module(module.name) for module in modules
           if module.name != "deltos.config_schema"]))  # only Hermes can load that one
"""


def test_the_wheel_works_without_any_extra_and_names_each_that_is_missing(installed, tmp_path):
    environment = {
        k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "DELTOS_SEMANTIC")
    }

    def deltos(*arguments):
        done = subprocess.run(
            [installed, *arguments],
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr
        return done.returncode, done.stdout + done.stderr

    for command in ("demo", "install --activate", "fact add bees", "doctor"):
        assert deltos(*command.split())[0] == 0, command
    assert '"status": "ok"' in deltos("recall", "bees", "--json")[1]
    assert ".[semantic]" in deltos("index")[1]
    needs = {
        "serve": "server",
        "mcp": "mcp",
        "sync --postgres postgresql://127.0.0.1:1/none": "postgres",
    }
    for command, extra in needs.items():
        code, output = deltos(*command.split())
        assert code == 1 and f".[{extra}]" in output


def test_no_module_needs_a_unix_only_import_to_load():
    loaded = subprocess.check_output([sys.executable, "-c", LOAD_WITHOUT_UNIX])

    assert int(loaded) > 100


def test_the_plugin_is_within_the_limits_of_hermes_s_scan():
    sizes = [p.stat().st_size for p in PLUGIN.rglob("*") if p.is_file() and p.suffix != ".pyc"]

    assert len(sizes) <= 400 and sum(sizes) < 10_000_000 and max(sizes) < 1_000_000


def test_hermes_s_own_scanner_finds_nothing_dangerous_in_the_plugin(hermes, home):
    printed = hermes.python(
        "from pathlib import Path; from tools.skills_guard import scan_skill\n"
        f"for f in scan_skill(Path({str(home.plugin)!r})).findings:\n"
        "    print(f.severity, f.file, f.line, f.pattern_id)"
    )

    serious = [
        line for line in printed.stdout.splitlines() if line.startswith(("critical", "high"))
    ]
    # For a plugin, unlike a skill, upstream allows a larger size, and code that reads its
    # variables or names an agent's instructions file.
    allowed = r"\.py \d+ (python_(os_)?environ|agent_config_mod)|oversized_skill"
    # These tables name shell commands in order to recognise them. Nothing there runs one.
    tables = r"^high text/(actions|secrets|secret_rules)\.py \d+ (sudo_usage|dump_all_env)$"
    assert [line for line in serious if not re.search(f"{allowed}|{tables}", line)] == []


def test_a_coding_agent_is_served_without_hermes(installed, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    for command in ("connect codex --apply", "card set user Hums"):
        subprocess.run([installed, *command.split()], stdin=subprocess.DEVNULL, check=True)
    hooks = json.loads(Path(os.environ["CODEX_HOME"], "hooks.json").read_text())["hooks"]
    command = hooks["UserPromptSubmit"][0]["hooks"][0]["command"]
    event = {"session_id": "a", "hook_event_name": "UserPromptSubmit", "prompt": "Hello."}

    given = subprocess.check_output(command, shell=True, input=json.dumps(event), text=True)

    assert " -m deltos " in command and "Hums" in given
