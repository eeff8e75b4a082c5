"""Setting Deltos up in a Hermes home: the plugin, its optional dependency and its settings."""

import compileall
import io
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from ...model.errors import BadSettings, InvalidInput, ModelUnavailable, Unavailable
from ...model.release import VERSION
from ...model.settings import Settings
from ...runtime import settings_file
from ...store import migrations
from ...store.files import write_atomically
from .home import Home, config_text, memory_section

PACKAGE = Path(__file__).resolve().parents[2]


def copy_plugin(home: Home) -> None:
    """Swap in a copy of this package. A failure leaves the plugin that was there."""
    target = home.plugin
    if target.resolve() == PACKAGE:
        return
    _refuse_foreign(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    # Hermes passes over a directory whose name starts with a dot.
    with tempfile.TemporaryDirectory(prefix=".deltos-", dir=target.parent) as staging:
        new, old = Path(staging, "new"), Path(staging, "old")
        shutil.copytree(PACKAGE, new)
        declare_dependencies(new, declared_dependencies(target))
        if target.exists() or target.is_symlink():
            target.rename(old)
        new.rename(target)
    # As pip does. A Hermes that may not write bytecode would compile it all on every start.
    compileall.compile_dir(target, quiet=2)


def remove_plugin(home: Home) -> bool:
    """Remove the plugin, and say whether there was one."""
    if home.plugin.is_symlink():
        home.plugin.unlink()
    elif home.plugin.exists():
        _refuse_foreign(home.plugin)
        shutil.rmtree(home.plugin)
    else:
        return False
    return True


def plugin_version(home: Home) -> str | None:
    """Return the version of the plugin in this home, if one is installed."""
    try:
        manifest = (home.plugin / "plugin.yaml").read_text(encoding="utf-8")
    except OSError:
        return None
    match = re.search(r"^version:\s*[\"']?([\w.]+)", manifest, re.MULTILINE)
    return match[1] if match else None


def is_older(version: str) -> bool:
    """Say whether `version` is older than the code that is running."""

    def numbers(text: str) -> list[int]:
        return [int(part) for part in re.findall(r"\d+", text)]

    return numbers(version) < numbers(VERSION)


def upgrade_before_migrating(store: Path) -> bool:
    """Upgrade a plugin that would refuse this store once it is migrated, restored or created.

    Say whether there was one. Formats are compared, since they can differ within one version.
    """
    home = Home.around(store)
    if home is None or not 0 < migrations.format_of_package(home.plugin) < migrations.FORMAT:
        return False
    try:
        copy_plugin(home)
    except OSError as error:
        raise Unavailable(
            f"the plugin in {home.plugin} cannot read this version's stores, and could not be "
            f"upgraded ({error.strerror or error}). The store was left as it is; run "
            "`deltos install` as the user who owns that folder"
        ) from error
    return True


def declared_dependencies(plugin: Path) -> list[str]:
    manifest = plugin / "plugin.yaml"
    text = manifest.read_text(encoding="utf-8") if manifest.exists() else ""
    match = re.search(r"^pip_dependencies: \[(.*)\]$", text, re.MULTILINE)
    return match[1].split(", ") if match else []


def declare_dependencies(plugin: Path, packages: list[str]) -> None:
    """Name packages in the manifest. Hermes installs them on `memory setup` or on a rebuild."""
    if packages and not declared_dependencies(plugin):
        with (plugin / "plugin.yaml").open("a", encoding="utf-8") as manifest:
            manifest.write(f"pip_dependencies: [{', '.join(packages)}]\n")


def set_provider(home: Home, name: str) -> None:
    """Change `memory.provider`, and keep the rest of config.yaml, comments included."""
    from ruamel.yaml import YAML
    from ruamel.yaml.util import load_yaml_guess_indent

    if (memory_section(home).get("provider") or "") == name:
        return
    text = config_text(home)
    yaml = YAML()
    yaml.preserve_quotes, yaml.width, yaml.allow_duplicate_keys = True, 4096, True
    config, indent, offset = load_yaml_guess_indent(text, yaml=yaml)
    if config is None:  # nothing but comments, which a round trip would lose
        write_atomically(home.config, f"{text.rstrip()}\nmemory:\n  provider: {name}\n".lstrip())
        return
    if not isinstance(config, dict):
        raise BadSettings(f"{home.config} must hold a mapping of settings")
    if not isinstance(config.get("memory"), dict):
        config["memory"] = {}
    config["memory"]["provider"] = name
    if indent and offset:
        yaml.indent(sequence=indent, offset=offset)
    written = io.StringIO()
    yaml.dump(config, written)
    write_atomically(home.config, written.getvalue())


def _refuse_foreign(plugin: Path) -> None:
    manifest = plugin / "plugin.yaml"
    is_ours = manifest.is_file() and "name: deltos" in manifest.read_text(encoding="utf-8")
    if plugin.exists() and not is_ours and (plugin.is_file() or any(plugin.iterdir())):
        raise InvalidInput(f"{plugin} holds something else than Deltos; move it away first")


#: Without versions, because Hermes takes a requirement that has one for always missing.
_PACKAGES = ["fastembed"]
_SECONDS = 900


def hermes_python(home: Home) -> Path | None:
    """Find Hermes's interpreter: in its installer's environment, else beside `hermes`."""
    root = home.root.parent.parent if home.profile != "default" else home.root
    folders = [root / "hermes-agent" / "venv" / name for name in ("bin", "Scripts")]
    if command := shutil.which("hermes"):
        folders.append(Path(command).resolve().parent)
    folders.append(Path("/usr/local/lib/hermes-agent/venv/bin"))
    pythons = (folder / name for folder in folders for name in ("python", "python.exe"))
    return next((python for python in pythons if python.is_file()), None)


def is_managed(home: Home) -> bool:
    """Say whether Hermes's package manager owns its environments, so that nothing may be added."""
    return any(home.root.glob("installs/*/environments"))


def add_semantic(home: Home) -> str:
    """Install search by meaning as far as can be done now, and return what is left to do."""
    declare_dependencies(home.plugin, _PACKAGES)
    python = None if is_managed(home) else hermes_python(home)
    if python is None:
        return "declared; finish with `hermes memory setup deltos`, then `hermes deltos index`"
    if _run([python, "-c", "import fastembed"]).returncode:
        uv = shutil.which("uv")
        pip: list[str | Path] = (
            [uv, "pip", "install", "--python", python] if uv else [python, "-m", "pip", "install"]
        )
        _require(_run([*pip, *_PACKAGES]), "installing fastembed beside Hermes")
    command: list[str | Path] = [python, "-m", "deltos", "--db", home.store, "index"]
    _require(_run(command, PYTHONPATH=str(home.plugin.parent)), "fetching the model")
    return "on"


def _run(command: list[str | Path], **variables: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", f"no end after {_SECONDS} seconds")


def _require(done: subprocess.CompletedProcess[str], doing: str) -> None:
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or ["no message"])[-1]
        raise ModelUnavailable(
            f"Deltos is installed and searches by words, but {doing} failed: {cause}"
        )


# `hermes memory setup`

_SETUP_KEYS = (
    "recall_mode",
    "context_budget",
    "context_cadence",
    "save_messages",
    "project_scope",
    "single_user",
    "user_peer",
    "aliases",
)


def setup_questions(current: Settings) -> list[dict[str, Any]]:
    """Return the questions, each defaulting to its present value so that Enter changes nothing."""
    found = []
    for key in _SETUP_KEYS:
        field, value = Settings.model_fields[key], getattr(current, key)
        shown = value if isinstance(value, str) else json.dumps(value)
        question: dict[str, Any] = {
            "key": key,
            "description": field.description,
            "default": "" if value in (None, {}) else shown,
        }
        if get_origin(field.annotation) is Literal:
            question["choices"] = list(get_args(field.annotation))
        elif field.annotation is bool:
            question["choices"] = ["true", "false"]
        found.append(question)
    return found


def save_answers(values: Mapping[str, Any], home: Home) -> None:
    """Write the answers into the home's settings. An empty answer changes nothing."""
    answers = {
        key: settings_file.from_text(key, value) if isinstance(value, str) else value
        for key, value in values.items()
        if key in Settings.model_fields and value != ""
    }
    settings_file.update(home.store, answers)
