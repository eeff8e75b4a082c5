"""The real Hermes, in a home of its own, set up so that it contacts only the scripted model."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from deltos.hosts.hermes import installation

BIN = Path(sys.executable).parent

CONFIG = """\
model:
  {{provider: custom, default: fake, base_url: "{url}", api_key: x, context_length: 128000}}
memory:
  provider: deltos
  nudge_interval: 0
platform_toolsets: {{cli: [memory], cron: [memory]}}
auxiliary: {{title_generation: {{enabled: false}}}}
security: {{allow_lazy_installs: false, tirith_enabled: false}}
model_catalog: {{enabled: false}}
curator: {{enabled: false}}
"""


def committed_source(folder):
    """Return a new git repository that holds the source as it is now."""
    repository = folder / "repository"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(installation.PACKAGE.parent, repository / "src", ignore=ignored)
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add Deltos"]):
        subprocess.run([*git, *command], check=True)
    return repository


class RealHermes:
    def __init__(self, home, model, scratch):
        self.home = home
        self.model = model
        self.scratch = scratch
        (home.root / "cache").mkdir(parents=True, exist_ok=True)
        home.config.write_text(CONFIG.format(url=model.url))
        checked = {"ts": time.time(), "behind": 0, "rev": None, "ver": "0.19.0"}
        (home.root / ".update_check").write_text(json.dumps(checked))
        for cache in ("models_dev_cache.json", "cache/openrouter_model_metadata.json"):
            (home.root / cache).write_text('{"none": {}}')
        installation.copy_plugin(home)

    @property
    def environment(self):
        kept = {k: v for k, v in os.environ.items() if k.startswith(("DELTOS_", "XDG_", "HERMES_"))}
        return {
            **kept,
            "HOME": str(self.scratch),
            "PATH": f"{BIN}{os.pathsep}{os.defpath}",
            "LANG": "C.UTF-8",
        }

    def __call__(self, *arguments, check=True):
        return self.run([BIN / "hermes", *arguments], check)

    def python(self, script):
        """Run a script beside Hermes, as its gateway would."""
        return self.run([sys.executable, "-c", script], check=True)

    def run(self, command, check=True):
        done = subprocess.run(
            [str(part) for part in command],
            env=self.environment,
            cwd=self.scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done
