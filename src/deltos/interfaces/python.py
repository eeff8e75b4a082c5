"""`Memory`: a store, for programs. Each method runs the operation of the same name."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ..hosts import host_of
from ..hosts.hermes.installation import upgrade_before_migrating
from ..operations import admin
from ..operations.base import Operation, RequestContext, to_json
from ..runtime.engine import Engine
from ..store.backup import Restoration
from ..store.ledger import LedgerPlacement
from . import commands
from .methods import MemoryMethods, R

StrPath = str | PathLike[str]


class Memory(MemoryMethods):
    """A local store, opened as the operator. Pass `peer=` to see only what one person may.

    Safe to share between threads. Use it in a `with` block, or call `close`. Failures raise a
    `DeltosError`, except that a search answers with the status `unavailable`.
    """

    def __init__(self, ctx: RequestContext) -> None:
        self._ctx = ctx

    @classmethod
    def open(
        cls,
        path: StrPath,
        *,
        ledger: StrPath | None = None,
        witness: StrPath | None = None,
        strict: bool | None = None,
    ) -> Self:
        """Open the store at `path`, creating it if need be. The store remembers the options."""
        engine = Engine(Path(path), host_of(Path(path)))
        upgrade_before_migrating(engine.path)
        placement = LedgerPlacement(
            Path(ledger) if ledger else None, Path(witness) if witness else None, strict
        )
        engine.store(create=True, placement=None if placement == LedgerPlacement() else placement)
        return cls(RequestContext(engine))

    def close(self) -> None:
        self._ctx.engine.close()

    def run(self, command: str, /, **arguments: object) -> Any:
        """Run any command but `serve` and `mcp`, and return what `--json` would print."""
        warnings: list[str] = []
        ctx = replace(self._ctx, warn=warnings.append)
        return to_json(commands.find_for_python(command).invoke(ctx, arguments), warnings)

    def index(self) -> admin.Indexed:
        """Fetch the embedding model if need be, and embed what is pending."""
        return admin.index(self._ctx)

    def backup(self, file: StrPath) -> admin.BackedUp:
        return admin.backup(self._ctx, file=Path(file))

    def restore(self, file: StrPath, *, apply: bool = False) -> Restoration:
        return admin.restore(self._ctx, file=Path(file), apply=apply)

    def verify(self) -> admin.Verified:
        return admin.verify(self._ctx)

    def _invoke(self, operation: Operation[Any, R], /, **arguments: object) -> R:
        return operation.invoke(self._ctx, arguments)


def context_of(memory: Memory) -> RequestContext:
    """Return the context in which `memory` runs operations, for the classes that wrap one."""
    return memory._ctx  # noqa: SLF001
