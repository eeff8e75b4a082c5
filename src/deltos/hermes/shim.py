"""A plugin directory of a few lines, which loads Deltos from elsewhere under a provider's name."""

import shutil
from pathlib import Path

from ..model.errors import InvalidInput
from ..model.release import VERSION
from ..runtime.home import Home
from ..store.files import write_atomically
from . import installation

_HEADER = '"""Written by `deltos install-shim`.'

_FILES = {
    "__init__.py": '''{header} It gives Hermes Deltos as its MemoryProvider."""

from .target import load


def register(ctx):
    load("hermes.provider").register_with(ctx, {name!r})
''',
    "cli.py": '''{header} It gives `hermes {name} ...`."""

from .target import load

register_cli = load("cli").register_cli
{name}_command = load("cli").deltos_command
''',
    "target.py": '''{header} It says where Deltos is."""

import importlib
import sys
import types
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent / {place!r}


def load(module):
    name = __name__ + "_package"
    if name not in sys.modules:
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(PACKAGE.resolve())]
    return importlib.import_module(name + "." + module)
''',
    "plugin.yaml": "name: {name}\nversion: {version}\ndescription: Deltos, as {name}\n",
}


def install(home: Home, name: str, package_root: Path | None) -> Path:
    """Return the plugin's `__init__.py`. Without a `package_root`, the home gets its own copy."""
    folder = home.root / "plugins" / name
    if package_root is None:
        installation.copy_plugin(home)
        place = "../deltos"
    else:
        place = str(_package_in(package_root, folder))
        if folder == home.plugin:
            installation.remove_plugin(home)
    entry = folder / "__init__.py"
    if package_root or folder != home.plugin:
        if entry.exists() and not entry.read_bytes().startswith(_HEADER.encode()):
            shutil.copy2(entry, folder / "__init__.py.before-deltos")
        for file, text in _FILES.items():
            filled = text.format(header=_HEADER, name=name, place=place, version=VERSION)
            write_atomically(folder / file, filled)
    return entry


def _package_in(root: Path, folder: Path) -> Path:
    root = root.expanduser().resolve()
    for package in (root / "deltos", root / "src" / "deltos", root):
        if (package / "hermes" / "provider.py").is_file():
            if package.is_relative_to(folder.resolve()):
                raise InvalidInput(f"{package} is where the shim itself would go")
            return package
    raise InvalidInput(f"{root} holds no `deltos` package; leave out --package-root to copy it in")
