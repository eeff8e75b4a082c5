"""Deltos's parts in a Hermes home, and running Hermes's own programs to put them there."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from ...model.errors import BadSettings, InvalidInput, ModelUnavailable, NotFound, Unavailable
from ...model.release import VERSION
from ...model.settings import Settings
from ...runtime import settings_file
from ...store import migrations
from ...store.files import write_atomically
from .home import Home, config_text, loaded_variables, memory_section

PACKAGE = Path(__file__).resolve().parents[2]


def copy_plugin(home: Home) -> None:
    """Swap in a copy of this package. A failure leaves the plugin that was there."""
    import compileall

    target = home.plugin
    if target.resolve() == PACKAGE:
        return
    refuse_foreign(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    # Hermes passes over a directory whose name starts with a dot.
    with tempfile.TemporaryDirectory(prefix=".deltos-", dir=target.parent) as staging:
        new, old = Path(staging, "new"), Path(staging, "old")
        shutil.copytree(PACKAGE, new)
        try:
            if target.exists() or target.is_symlink():
                target.rename(old)
            new.rename(target)
        finally:
            if os.path.lexists(old) and not os.path.lexists(target):
                old.rename(target)
    # As pip does. A Hermes that may not write bytecode would compile it all on every start.
    compileall.compile_dir(target, quiet=2)


def remove_plugin(home: Home) -> bool:
    """Remove the plugin, and say whether there was one."""
    if home.plugin.is_symlink():
        home.plugin.unlink()
    elif home.plugin.exists():
        refuse_foreign(home.plugin)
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


def is_older(version: str, than: str = VERSION) -> bool:
    """Say whether `version` is older than another, by default that of the running code."""

    def numbers(text: str) -> list[int]:
        return [int(part) for part in re.findall(r"\d+", text)]

    return numbers(version) < numbers(than)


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


def refuse_foreign(plugin: Path) -> None:
    """Raise if the plugin's folder holds something that is not Deltos."""
    manifest = plugin / "plugin.yaml"
    is_ours = manifest.is_file() and "name: deltos" in manifest.read_text(encoding="utf-8")
    if plugin.exists() and not is_ours and (plugin.is_file() or any(plugin.iterdir())):
        raise InvalidInput(f"{plugin} holds something else than Deltos; move it away first")


# Hermes's own programs

#: As plugin.yaml declares it, so that Hermes installs it again after each of its updates.
SEMANTIC_REQUIREMENT = "fastembed>=0.7,<1"
_INSTALL_SECONDS, _ANSWER_SECONDS = 900, 120
_ERROR_LINE = re.compile(r"\s*(?:error:|\N{MULTIPLICATION SIGN})", re.IGNORECASE)
_SITE_PACKAGES = ("lib/python*/site-packages", "Lib/site-packages")

_PRINT_VARIABLES = """
import json, sys
from hermes_cli.config import get_env_value
print(json.dumps({name: get_env_value(name) for name in sys.argv[1:]}))
"""


def _installer_folders(home: Home) -> list[Path]:
    own = [home.base / "hermes-agent" / "venv" / name for name in ("bin", "Scripts")]
    return [*own, Path("/usr/local/lib/hermes-agent/venv/bin")]


def hermes_command(home: Home) -> str | None:
    """Find `hermes`: on the PATH, beside this Python, or where Hermes's installer puts it."""
    folders = [Path(sys.executable).parent, *_installer_folders(home)]
    return shutil.which("hermes") or shutil.which("hermes", path=os.pathsep.join(map(str, folders)))


def hermes_python(home: Home) -> Path | None:
    """Find Hermes's interpreter, unless Hermes manages its environments and so chooses it."""
    if is_managed(home):
        return None
    if "hermes_cli.main" in sys.modules:
        return Path(sys.executable)
    pythons = [
        each / name for each in _installer_folders(home) for name in ("python", "python.exe")
    ]
    if command := hermes_command(home):
        script = Path(command).resolve()
        with suppress(OSError), script.open("rb") as file:
            if named := re.fullmatch(rb"#!(/.*/python[\d.]*)\s*", file.readline(1000)):
                pythons.insert(0, Path(os.fsdecode(named[1])))
        # Any Python may lie beside a launcher in ~/.local/bin, but a venv has only its own.
        if (script.parent.parent / "pyvenv.cfg").exists():
            pythons += [script.with_name(name) for name in ("python", "python.exe")]
    return next((python for python in pythons if python.is_file()), None)


def is_managed(home: Home) -> bool:
    """Say whether a package manager owns Hermes's environments, so that pip must stay out."""
    is_packaged = bool(os.environ.get("HERMES_MANAGED")) or (home.base / ".managed").exists()
    return is_packaged or any(home.base.glob("installs/*/environments"))


def has_semantic(home: Home) -> bool:
    """Say whether fastembed is in Hermes's environment, without starting that."""
    if python := hermes_python(home):
        if python.parent == Path(sys.executable).parent:
            return find_spec("fastembed") is not None
        prefixes = [python.parent.parent]
    else:
        prefixes = list(home.base.glob("installs/*/environments/*/venv"))
    return any(any(each.glob(f"{site}/fastembed")) for each in prefixes for site in _SITE_PACKAGES)


def run_hermes(
    home: Home, *arguments: str, seconds: float | None = _ANSWER_SECONDS
) -> subprocess.CompletedProcess[str]:
    """Run the `hermes` command on this home, without a terminal."""
    if (command := hermes_command(home)) is None:
        raise NotFound("the `hermes` command is not on the PATH")
    # Hermes would otherwise prefer the profile that `hermes profile use` chose.
    profile = ["--profile", "default"] if (home.root / "active_profile").exists() else []
    return _run(home, [command, *profile, *arguments], seconds)


def ask_for_variables(home: Home, names: Sequence[str]) -> dict[str, str]:
    """Return these variables of a profile, asking Hermes for them if it has not loaded them."""
    loaded = loaded_variables(home)
    found = {name: loaded[name] for name in names if loaded.get(name)}
    is_loaded = "hermes_cli.main" in sys.modules and home == Home.default()
    if not is_loaded and (home.root / ".env").exists() and (python := hermes_python(home)):
        done = _run(home, [python, "-P", "-c", _PRINT_VARIABLES, *names], _ANSWER_SECONDS)
        if not done.returncode:
            answer = json.loads(done.stdout.splitlines()[-1])
            found |= {name: value for name, value in answer.items() if value}
    return found


def add_semantic(home: Home) -> None:
    """Install the embedding library beside Hermes, fetch the model, and embed what matters most.

    Where Hermes manages its environments, it does the installing, and Deltos must be its provider.
    """
    index = ["--db", str(home.store), "index", "--quick", "--json"]
    if python := hermes_python(home):
        if _run(home, [python, "-P", "-c", "import fastembed"], _ANSWER_SECONDS).returncode:
            uv = shutil.which("uv") or shutil.which("uv", path=home.base / "bin")
            pip: list[str | Path] = (
                [uv, "pip", "install", "--python", python]
                if uv
                else [python, "-m", "pip", "install"]
            )
            done = _run(home, [*pip, SEMANTIC_REQUIREMENT], _INSTALL_SECONDS)
            _require(done, "fastembed could not be installed beside Hermes")
        plugins = str(home.plugin.parent)
        done = _run(home, [python, "-P", "-m", "deltos", *index], None, PYTHONPATH=plugins)
    elif hermes_command(home):
        if not has_semantic(home):
            done = run_hermes(home, "memory", "setup", "deltos", seconds=_INSTALL_SECONDS)
            _require(done, "Hermes could not install fastembed")
        done = run_hermes(home, "deltos", *index, seconds=None)
    else:
        raise ModelUnavailable("the `hermes` command is not on the PATH")
    _require(done, "the model is not ready")
    if (
        '"model": null' in done.stdout
        and settings_file.load(home.store, home.settings_form).semantic != "off"
    ):
        raise ModelUnavailable("Hermes's environment has no fastembed")


def _run(
    home: Home, command: list[str | Path], seconds: float | None, **variables: str
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            env={**os.environ, "HERMES_HOME": str(home.root), "NO_COLOR": "1", **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", f"no answer in {seconds} seconds")
    except OSError as error:
        return subprocess.CompletedProcess(command, 1, "", f"{command[0]}: {error.strerror}")


def _require(done: subprocess.CompletedProcess[str], failure: str) -> None:
    if done.returncode:
        lines = (done.stderr.strip() or done.stdout.strip()).splitlines() or ["no message"]
        # uv and pip end with advice. Their cause is on the first line that is marked as an error.
        cause = next((line for line in lines if _ERROR_LINE.match(line)), lines[-1])
        raise ModelUnavailable(f"{failure} ({cause.strip().removeprefix('deltos: ')[:300]})")


# The settings page of Hermes's dashboard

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
    settings_file.update(home.store, answers, form=home.settings_form)
