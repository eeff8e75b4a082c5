"""The settings in config.json, with their defaults and help texts."""

import re
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
#: The ONNX copy of sentence-transformers' model of that name, as fastembed lists it.
MULTILINGUAL_MODEL = "Qdrant/paraphrase-multilingual-MiniLM-L12-v2-onnx-Q"
#: The short names that the setting `embedding_model` takes.
NAMED_MODELS = {"english": DEFAULT_MODEL, "multilingual": MULTILINGUAL_MODEL}


class Section(BaseModel):
    """A group of related settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class CoreSettings(Section):
    """The settings for capture, recall and the tools."""

    recall_mode: Literal["hybrid", "context", "tools"] = Field(
        "hybrid", description="Give Hermes injected context, tools, or both (hybrid)"
    )
    context_budget: int = Field(
        4000, ge=300, le=100_000, description="Most characters injected on one turn"
    )
    conversation_budget: int = Field(
        16_000,
        ge=0,
        description="Characters that a conversation's prompts may draw between compressions; "
        "past it, only questions about the past are answered",
    )
    context_cadence: int = Field(1, ge=1, description="Recall history on every Nth turn")
    # Checked when it is set: a wrong name in the file must not take memory down with it.
    timezone: str | None = Field(
        None,
        description="Your time zone, such as Pacific/Auckland; by default Hermes's, else this "
        "machine's",
    )
    save_messages: bool = Field(True, description="Store conversations, and not only facts")
    save_actions: bool = Field(
        True, description="Keep the commands, errors and changed files of your local turns"
    )
    exclude_chats: list[str] = Field(
        default_factory=list,
        description='Chats of which nothing is stored, such as ["telegram:-500", "slack:*"]',
    )
    exclude_patterns: list[str] = Field(
        default_factory=list,
        description="Regular expressions; a message that matches one is off the record",
    )
    project_scope: Literal["global", "repository", "directory", "session"] = Field(
        "global", description="Where history recalled at the terminal may come from"
    )
    single_user: bool = Field(
        False,
        description="One person uses and reads this Hermes: direct chats, logins, the API server "
        "and threads are the owner's",
    )
    user_peer: str | None = Field(
        None, description="Treat every direct chat as this one peer; for a gateway with one user"
    )
    aliases: dict[str, str] = Field(
        default_factory=dict,
        description='Platform ids that are a known peer, such as {"telegram:1001": "user"}',
    )
    platforms: dict[str, Literal["messenger", "owner", "shared"]] = Field(
        default_factory=dict,
        description='How to treat a platform or run that cannot be placed, such as {"kanban": '
        '"owner"}',
    )
    threads_follow_channel: bool = Field(
        True, description="Give a Discord thread the memory of its channel, in both directions"
    )
    recall_indicator: Literal["local", "always", "never"] = Field(
        "local", description="Where Hermes shows that memory was recalled; local is not in chats"
    )
    tools: Literal["full", "core", "local-memory"] = Field(
        "full",
        description="All ten tools, the first five, or the names of hermes-local-memory",
    )
    background_writes: bool = Field(
        False, description="Let cron agents and subagents change memory"
    )
    write_approval: bool = Field(False, description="Hold what the agent saves for approval")
    semantic: Literal["auto", "on", "off"] = Field(
        "auto", description="Search by meaning; auto does so if the extra is installed"
    )
    embedding_model: str = Field(
        DEFAULT_MODEL,
        description="english, multilingual, a model's name on its hub, or a folder that holds it",
    )
    embedding_url: str | None = Field(
        None,
        description="An OpenAI-compatible base URL to embed with; its key is DELTOS_EMBEDDING_KEY",
    )
    retention_days: int | None = Field(
        None, ge=1, description="Prune messages of sessions idle for longer than this"
    )
    strict: bool = Field(
        False, description="Refuse to serve unless both copies of the ledger are there and agree"
    )

    @field_validator("exclude_chats", "exclude_patterns", mode="before")
    @classmethod
    def _one_or_many(cls, given: object) -> object:
        return [given] * bool(given.strip()) if isinstance(given, str) else given

    @field_validator("exclude_patterns")
    @classmethod
    def _usable_patterns(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            try:
                matches_all = re.search(pattern, "", re.IGNORECASE)
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
            if matches_all:
                raise ValueError(f"{pattern!r} matches even an empty message")
        return patterns


class CurationSettings(Section):
    """The settings for maintenance and approval."""

    learning: bool = Field(
        False, description="Learn facts from conversations in the background, with your model"
    )
    maintain_max_calls: int = Field(
        40, ge=1, le=10_000, description="Most model calls in one run of `maintain`"
    )
    maintain_max_changes: int = Field(
        25, ge=1, description="A plan that promotes or drops more facts than this waits for you"
    )
    maintain_every_turns: int | None = Field(
        None,
        ge=1,
        le=100_000,
        description="Also run a short maintenance in the background every N turns",
    )


_BEFORE_HOST = re.compile(r"^([^:]*://[^:]*:).*@", re.DOTALL)
_AS_PARAMETER = re.compile(r"(password\s*=).*", re.DOTALL | re.IGNORECASE)


class SyncSettings(Section):
    """The settings for sharing with other machines."""

    # Checked where it is used: a wrong URL must not take local memory down with it.
    postgres_url: str | None = Field(
        None, repr=False, description="Share this memory through the PostgreSQL at this URL"
    )
    postgres_namespace: str | None = Field(
        None, description="Its name in that database; by default the Hermes profile's name"
    )
    sync_interval: int = Field(
        60, ge=1, le=86_400, description="Seconds between exchanges while nothing is said"
    )
    rushdb: bool = Field(
        False, description="Copy turns and facts to the RushDB at RUSHDB_API_URL, and recall there"
    )


def without_password(url: str) -> str:
    """Return `url` as it may be shown, even if it is malformed. In doubt, too much is hidden."""
    if "://" not in url:
        return "***"
    return _AS_PARAMETER.sub(r"\1***", _BEFORE_HOST.sub(r"\1***@", url))


class Settings(SyncSettings, CurationSettings, CoreSettings):
    """Every setting, with its default."""
