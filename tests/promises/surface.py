"""What programs can rely on, as names under subjects: `command recall: --json --limit ...`.

A subject that ends in `needs` lists what a caller must give, so it may only shrink. Every other
subject may only grow.
"""

import inspect
import typing
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from pathlib import Path

from pydantic import BaseModel

import deltos
from deltos.interfaces.cli import parser
from deltos.interfaces.commands import operations
from deltos.interfaces.http.app import SERVED
from deltos.interfaces.http.protocol import path_of
from deltos.interfaces.mcp import TOOLS
from deltos.interfaces.methods import Chat
from deltos.model.settings import Settings
from deltos.tools.hermes import tools

FILE = Path(__file__).with_name("surface.txt")


def current():
    parts = (_python(), _commands(), _tools(), _routes(), _parameters("settings", Settings))
    return {subject: set(names) for part in parts for subject, names in part}


def recorded():
    lines = (line.partition(":") for line in FILE.read_text("utf-8").splitlines())
    return {subject: set(names.split()) for subject, _, names in lines}


def write(surface):
    lines = (" ".join([f"{subject}:", *sorted(surface[subject])]) for subject in sorted(surface))
    FILE.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def breaks(old, new):
    """Why a program written against `old` could fail against `new`."""
    for subject, names in old.items():
        if subject not in new:
            yield f"{subject} is gone"
        elif subject.endswith(" needs"):
            yield from (f"{subject} {name} now" for name in sorted(new[subject] - names))
        else:
            yield from (f"{subject} lost {name}" for name in sorted(names - new[subject]))


def _python():
    yield "python deltos", deltos.__all__
    for name in deltos.__all__:
        thing = getattr(deltos, name)
        if inspect.isclass(thing):
            yield from _class(f"python {name}", thing)
    yield from _class("python Memory.session()", Chat, constructed=False)
    for name, error in inspect.getmembers(deltos.errors, inspect.isclass):
        bases = [base.__name__ for base in error.__mro__[1:-3]]
        yield f"python errors.{name}", [f"code={error.code}", *bases]


def _class(subject, cls, *, constructed=True):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("deltos.")]
    own = {name for base in ours for name in vars(base) if not name.startswith("_")}
    yield subject, {*own, *inspect.get_annotations(cls)}
    if constructed and "__init__" in vars(cls) and "open" not in own and not is_dataclass(cls):
        yield from _signature(f"{subject}()", cls.__init__)
    for name in own:
        if inspect.isroutine(method := getattr(cls, name)):
            yield from _signature(f"{subject}.{name}", method)


def _signature(subject, function):
    """`0=query` is an argument that may be given by position."""
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    starred = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    yield (
        f"{subject} takes",
        [
            starred.get(p.kind) or (p.name if p.kind is p.KEYWORD_ONLY else f"{place}={p.name}")
            for place, p in enumerate(given)
        ],
    )
    yield (
        f"{subject} needs",
        [p.name for p in given if p.default is p.empty and p.kind not in starred],
    )
    yield f"{subject} gives", _result(function)


def _commands():
    for path, _, words in parser.walk(parser.build()):
        yield " ".join(["command deltos", *path]), words
    for name, command in operations().items():
        yield from _parameters(f"operation {name}", command.params)
        yield f"operation {name} gives", _result(command.run)


def _tools():
    for name, tool in tools().items():
        yield f"hermes {name} offered in", tool.sets
        yield from _parameters(f"hermes {name}", tool.params)
    for name, tool in TOOLS.items():
        yield from _parameters(f"mcp {name}", tool.params)


def _routes():
    yield "http", map(path_of, SERVED)


def _parameters(subject, model):
    known = model.model_fields
    yield f"{subject} takes", _keys(model)
    yield f"{subject} needs", [name for name, field in known.items() if field.is_required()]


def _result(function):
    keys = _keys(typing.get_type_hints(function).get("return"))
    return {key.partition("=")[0] for key in keys}


def _keys(kind, prefix="", within=()):
    """The dotted paths into a value of this type, and the choices of each: `items.kind=fact`."""
    if typing.get_origin(kind) is typing.Literal:
        return {f"{prefix[:-1]}={choice}" for choice in typing.get_args(kind)}
    if typing.get_origin(kind):
        arguments = typing.get_args(kind)
        is_mapping = typing.get_origin(kind) in (dict, Mapping)
        return {key for each in arguments[is_mapping:] for key in _keys(each, prefix, within)}
    if not inspect.isclass(kind) or kind in within:
        return set()
    if issubclass(kind, Enum):
        return {f"{prefix[:-1]}={each.value}" for each in kind}
    if issubclass(kind, BaseModel):
        members = {name: field.annotation for name, field in kind.model_fields.items()}
    elif is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        members = {field.name: hints[field.name] for field in fields(kind)}
    else:
        members = typing.get_type_hints(kind) if typing.is_typeddict(kind) else {}
    return {
        key
        for name, member in members.items()
        if not name.startswith("_")
        for key in _keys(member, f"{prefix}{name}.", (*within, kind)) or [prefix + name]
    }
