"""One side of a comparison: recall settings, and an engine that searches with them."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from ...model.errors import MissingExtra, ModelUnavailable
from ...model.people import OPERATOR
from ...model.settings import Settings
from ...retrieval.dense import is_installed
from ...retrieval.embedding_models import embedder_for
from ...runtime.engine import Engine
from ...store import index, vectors
from ...store.database import connect, create_private
from ...store.erasure import backups_folder
from ...store.ledger import LedgerPlacement
from ...store.store import Store
from .values import Label, Value


class Arm(Value):
    """What a baseline leaves out is as the settings have it; a candidate, as the baseline does."""

    semantic: Literal["auto", "on", "off"] | None = None
    embedding_model: Label | None = None
    embedding_url: Label | None = None
    limit: int | None = Field(default=None, ge=1, le=200)
    budget: int | None = Field(default=None, ge=300, le=100_000)

    @field_validator("semantic", mode="before")
    @classmethod
    def _switch(cls, given: object) -> object:
        return ("off", "on")[given] if isinstance(given, bool) else given

    def over(self, base: "Arm") -> "Arm":
        """`base` with these changes. Naming a model turns search by meaning on."""
        implied = {"semantic": "on"} if self.embedding_model or self.embedding_url else {}
        return base.model_copy(update=implied | self.model_dump(exclude_none=True))

    def resolved(self, settings: Settings, *, by_budget: bool) -> "Arm":
        """Every value that will be used, so that the policy says exactly what was measured."""
        chosen = settings.model_copy(update=self.settings)
        is_on = chosen.semantic == "on" or (chosen.semantic == "auto" and is_installed(chosen))
        if is_on and not is_installed(chosen):
            raise MissingExtra("semantic", "Search by meaning")
        return Arm(
            semantic="on" if is_on else "off",
            embedding_model=chosen.embedding_model if is_on else None,
            embedding_url=chosen.embedding_url if is_on else None,
            limit=None if by_budget else self.limit or 10,
            budget=self.budget or settings.context_budget if by_budget else None,
        )

    @property
    def settings(self) -> dict[str, object]:
        return self.model_dump(exclude={"limit", "budget"}, exclude_none=True)


class _Tuned(Engine):
    """An engine whose settings are given, and not read from config.json."""

    def __init__(self, path: Path, settings: Settings) -> None:
        super().__init__(path)
        self._given = settings

    @property
    def settings(self) -> Settings:
        return self._given


@contextmanager
def engine_for(live: Engine, arm: Arm) -> Iterator[Engine]:
    """For a resolved `arm`. If it needs other vectors than the store has, it gets a copy."""
    present = live.settings
    settings = present.model_copy(update=arm.settings)
    same_model = _model(settings) == _model(present)
    with ExitStack() as stack:
        path = live.path
        if arm.semantic == "on" and not (same_model and _is_embedded(live.store(), settings)):
            path = stack.enter_context(_copy_of(live.store(), keep_vectors=same_model))
        yield stack.enter_context(closing(_Tuned(path, settings)))


def _model(settings: Settings) -> tuple[str, str | None]:
    return settings.embedding_model, settings.embedding_url


def _is_embedded(store: Store, settings: Settings) -> bool:
    try:
        name = embedder_for(*_model(settings), wait=True).name
    except ModelUnavailable:
        return False
    with store.read(OPERATOR) as gate:
        return vectors.model_name(gate) == name and not vectors.backlog(gate, 1)


@contextmanager
def _copy_of(store: Store, *, keep_vectors: bool) -> Iterator[Path]:
    """It lies among the automatic backups, where an erasure finds one that a crash left."""
    parent = backups_folder(store.path)
    parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(prefix="comparison-", dir=parent) as name:
        folder = Path(name)
        path = folder / "copy"
        create_private(path)
        with store.read(OPERATOR) as gate, closing(connect(path)) as copy:
            gate.db.backup(copy)
        placement = LedgerPlacement(folder / "ledger", folder / "witness")
        with closing(Store.open(path, placement=placement, trusting=True)) as opened:
            if not keep_vectors:
                with opened.database.writing() as db:
                    index.drop_vectors(db)
        yield path
