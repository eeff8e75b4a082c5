import os


def files_holding(word, *folders):
    """Every file under `folders` whose bytes hold `word`, in any case.

    Reading a database file drops this process's locks on it, so look last.
    """
    needle = word.lower().encode()
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return [path.name for path in paths if needle in path.read_bytes().lower()]


def isolate(folder, patch):
    """Point every home and setting of the environment into `folder`."""
    for name in [name for name in os.environ if name.startswith(("DELTOS_", "HERMES_", "RUSHDB_"))]:
        patch.delenv(name)
    patch.setenv("HERMES_HOME", str(folder / "hermes"))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        patch.setenv(name, str(folder / name.lower()))
    patch.delenv("CLAUDE_CODE_ENTRYPOINT", raising=False)
    patch.setenv("XDG_STATE_HOME", str(folder / "state"))
    patch.setenv("DELTOS_MODELS", str(folder / "no-models"))
    patch.setenv("DELTOS_SEMANTIC", "off")
    patch.setenv("TZ", "UTC")
