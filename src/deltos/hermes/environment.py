"""Adding the `semantic` extra to the Python that Hermes runs on, in the way that it allows."""

import os
import shutil
import subprocess
from pathlib import Path

from ..model.errors import ModelUnavailable
from ..runtime.home import Home
from .installation import declare_dependencies

#: Without versions, because Hermes takes a requirement that has one for always missing.
_PACKAGES = ["fastembed"]
_SECONDS = 900


def hermes_python(home: Home) -> Path | None:
    """The interpreter of the installer's environment, else that of `hermes` on the path."""
    root = home.root.parent.parent if home.profile != "default" else home.root
    folders = [root / "hermes-agent" / "venv" / name for name in ("bin", "Scripts")]
    if command := shutil.which("hermes"):
        folders.append(Path(command).resolve().parent)
    folders.append(Path("/usr/local/lib/hermes-agent/venv/bin"))
    pythons = (folder / name for folder in folders for name in ("python", "python.exe"))
    return next((python for python in pythons if python.is_file()), None)


def is_managed(home: Home) -> bool:
    """Upstream's package manager owns its environments, and nothing else may install there."""
    return any(home.root.glob("installs/*/environments"))


def add_semantic(home: Home) -> str:
    """Do what can be done now, and say where things stand."""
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
