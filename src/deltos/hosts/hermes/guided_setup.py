"""`deltos setup`: from a Hermes home to a working memory, by one plan.

Each step looks at what is there before it acts, so running set-up again goes on where it stopped.
Hermes's provider is changed only after every step whose failure would stop the set-up.
"""

import os
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from ...features.importers.report import CombinedReport
from ...model.errors import BadSettings, DeltosError, InvalidInput, ModelUnavailable, NotFound
from ...model.people import OWNER, PeerKind
from ...model.release import VERSION
from ...model.results import Concern
from ...model.time import find_zone, unknown_zone
from ...operations import admin
from ...operations.base import Effect, RequestContext, operation
from ...operations.health import Diagnosis, doctor
from ...operations.people import add_alias
from ...operations.profile import show_profile
from ...retrieval.dense import is_mostly_not_english
from ...runtime import settings_file
from ...runtime.engine import Engine
from . import installation, mirror
from .commands import InHomeParams
from .health import ALLOW_LISTS, accounts_apart, link_command
from .home import HermesHost, Home, config, config_text, memory_section, sole_gateway_users
from .importing import SourceName, find_sources, import_auto

_SOURCES = {
    "hermes-sessions": "Hermes's past conversations",
    "hermes-markdown": "USER.md and MEMORY.md",
    "honcho-api": "Honcho's memory, from its server",
    "holographic": "Holographic's facts",
    "local-memory": "hermes-local-memory's database",
    "mnemosyne": "Mnemosyne's memories",
}
_LEARNING_COST = (
    "Learning turns conversations, imported ones too, into facts, and so finds more of what "
    "matters. It uses the model that Hermes uses, and you pay for that: about one call for each "
    "conversation or 20 messages of yours, with up to 30,000 characters."
)
_ONE_USER = (
    "Are you the only one who uses this Hermes, and who reads its chats, threads and API server? "
    "They would all share your memory"
)
_MULTILINGUAL = (
    "Most of your history is not in English. Use the multilingual model (220 MB) instead of the "
    "English one (23 MB)?"
)
#: A gateway with more accounts than this serves the public, and its owner links their own.
_MAX_ACCOUNTS_OFFERED = 8


class SetupParams(InHomeParams):
    """The parameters of `setup`."""

    yes: bool = Field(
        False, description="Ask nothing: link no account, and leave learning as it is"
    )
    learn: bool = Field(
        False, description="Turn on learning, which uses your model and costs money"
    )
    semantic: bool = Field(True, description="Set up search by meaning")
    skip: list[SourceName] = Field([], description="Do not import this source")


@dataclass(frozen=True, slots=True, kw_only=True)
class SetupReport:
    """What `setup` would do or has done, and what Deltos knows of the owner afterwards."""

    #: `planned` if there was nobody to ask, and `declined` if the answer was no.
    outcome: Literal["planned", "declined", "done"]
    home: Path
    plan: list[str]
    done: list[str] = field(default_factory=list)
    imported: CombinedReport | None = None
    #: The lines that every conversation is told about the owner.
    profile: list[str] = field(default_factory=list)
    #: What was left undone, and the command for each.
    next_steps: list[Concern] = field(default_factory=list)
    doctor: Diagnosis | None = None


@operation(
    "setup", Effect.WRITES, failed=lambda report: bool(report.doctor and not report.doctor.ok)
)
def setup(ctx: RequestContext, params: SetupParams) -> SetupReport:
    """Set Deltos up in Hermes: install it, import what is there, and turn it on.

    It shows its plan first. Running it again is safe, upgrades the plugin, and goes on where it
    stopped. Without a terminal and without --yes it only prints the plan.
    """
    home = _find_home(ctx, params)
    _check(home)
    with closing(Engine(home.store, HermesHost(home))) as engine:
        steps = _Setup(replace(ctx, engine=engine), home, params)
        planned = SetupReport(outcome="planned", home=home.root, plan=steps.plan())
        if not params.yes:
            if ctx.ask is None:
                return planned
            plan = "".join(f"  {n}. {step}\n" for n, step in enumerate(planned.plan, 1))
            if not ctx.confirm(f"The plan for {home.root}:\n{plan}Go ahead?"):
                return replace(planned, outcome="declined")
        return steps.run(planned)


def _find_home(ctx: RequestContext, params: SetupParams) -> Home:
    """Return the home that was named, else the profile that `hermes` itself would use."""
    if Home.around(ctx.engine.path) is None:
        raise InvalidInput(
            "set-up uses the store of a Hermes home. Leave out --db, and name another home with "
            "--hermes-home"
        )
    home = params.home(ctx)
    if not (params.hermes_home or os.environ.get("HERMES_HOME")) and home == Home.default():
        with suppress(OSError, ValueError):
            chosen = (home.root / "active_profile").read_text(encoding="utf-8").strip()
            if chosen and (home.root / "profiles" / chosen).is_dir():
                return Home(home.root / "profiles" / chosen)
    return home


def _check(home: Home) -> None:
    """Raise, before anything is changed, if set-up could not be finished in this home."""
    has_hermes = installation.hermes_command(home) is not None
    if not (has_hermes or home.config.exists()):
        raise NotFound(
            f"Hermes Agent was not found: there is no `hermes` command, and no {home.config}. "
            "Install Hermes first, or name its home with --hermes-home"
        )
    if not home.root.is_dir():
        raise NotFound(
            f"there is no Hermes home at {home.root}. Run `hermes setup` first, or name the home "
            "with --hermes-home"
        )
    settings = config(home)
    if not settings and any(
        line.partition("#")[0].strip(" -{}") for line in config_text(home).splitlines()
    ):
        raise BadSettings(f"{home.config} holds no settings. Correct it with `hermes config edit`")
    plugins = settings.get("plugins")
    if isinstance(plugins, dict) and "deltos" in (plugins.get("disabled") or ()):
        raise BadSettings(
            f"deltos is listed under plugins.disabled in {home.config}. Remove it there with "
            "`hermes config edit`"
        )
    for path in (home.root, home.config.resolve().parent, home.plugin.parent, home.store):
        nearest = next(each for each in (path, *path.parents) if each.exists())
        if not os.access(nearest, os.W_OK):
            raise InvalidInput(
                f"{nearest} is read-only. Run set-up as the user who runs Hermes, "
                "or make it writable"
            )
    installation.refuse_foreign(home.plugin)
    installed = installation.plugin_version(home)
    if installed and installation.is_older(VERSION, installed):
        raise InvalidInput(
            f"Hermes has Deltos {installed}, which is newer than this command. "
            "Run `hermes deltos setup` instead"
        )


class _Setup:
    """One run of the set-up in one home, with what it has done and left so far."""

    def __init__(self, ctx: RequestContext, home: Home, params: SetupParams) -> None:
        self._ctx, self._home, self._params = ctx, home, params
        self._asks = not params.yes
        self._earlier_provider = memory_section(home).get("provider") or None
        self._searches_by_meaning = params.semantic and ctx.settings.semantic != "off"
        # An import would keep a second copy, which goes stale when Hermes edits its file.
        self._mirrors = mirror.has_live_files(home)
        self._skipped: list[SourceName] = [*params.skip]
        if self._mirrors:
            self._skipped.append("hermes-markdown")
        self._tries_multilingual = False
        self._done: list[str] = []
        self._next: list[Concern] = []

    def plan(self) -> list[str]:
        """Describe the steps, without changing anything or using the network."""
        home, settings, zone = self._home, self._ctx.settings, self._ctx.engine.user_zone
        found = [name for name in find_sources(home, settings) if name not in self._skipped]
        sources = "; ".join(_SOURCES.get(name, name) for name in found)
        library = "" if installation.has_semantic(home) else "add fastembed to Hermes, and "
        earlier, asks_zone = self._earlier_provider, self._asks and zone.source == "machine"
        runs_model = self._searches_by_meaning and not settings.embedding_url
        steps = {
            f"Install Deltos {VERSION} in {home.plugin}.": True,
            f"Count days in the time zone {zone.zone}.": not asks_zone,
            "Ask for your time zone.": asks_zone,
            f"Import what is new in: {sources}. The originals stay as they are.": found,
            "Read USER.md and MEMORY.md, and follow their changes from now on.": self._mirrors,
            "Ask who uses this Hermes, and which accounts are yours.": self._asks,
            f"Turn on search by meaning: {library}fetch a model from huggingface.co if it is not "
            "here yet (23 MB, or 220 MB for languages other than English).": runs_model,
            "Turn on search by meaning, through your embedding endpoint.": (
                self._searches_by_meaning and settings.embedding_url
            ),
            f"Turn on learning. {_LEARNING_COST}": self._params.learn,
            "Offer learning, which uses your model and costs money.": self._offers_learning,
            f"Make Deltos Hermes's memory{f', in place of {earlier}' if earlier else ''}.": (
                earlier != "deltos"
            ),
        }
        return [step for step, is_due in steps.items() if is_due]

    def run(self, planned: SetupReport) -> SetupReport:
        """Carry out the plan, and check the result."""
        ctx, home = self._ctx, self._home
        try:
            self._install()
            self._set_zone()
            # Before the import, which places threads and logins by the answer.
            is_alone = self._ask_if_alone()
            imported = import_auto(ctx, hermes_home=home.root, skip=self._skipped, apply=True)
            self._mirror_files()
            self._link_accounts(is_alone=is_alone)
            self._choose_model()
            self._choose_learning()
            # A Hermes that manages its environment runs only its provider's commands.
            is_direct = installation.hermes_python(home) is not None
            if is_direct:
                self._add_semantic()
            installation.set_provider(home, "deltos")
        except (DeltosError, OSError, KeyboardInterrupt):
            ctx.warn(
                f"set-up stopped, and Hermes keeps {self._earlier_provider or 'its built-in'} "
                "memory. Run it again to go on from here"
            )
            raise
        if not is_direct:
            self._add_semantic()
        self._done.append("Deltos is Hermes's memory. Restart the gateway, if one is running.")
        diagnosis = doctor(ctx)
        # Set-up has said more about these than the doctor's suggestions do.
        mentioned = {step.fix for step in self._next}
        if "deltos setup" in mentioned or not self._searches_by_meaning:
            mentioned |= {"deltos index", "hermes deltos index"}
        mentioned.add("deltos config learning true")
        if self._tries_multilingual:
            mentioned |= {s.fix for s in diagnosis.suggestions if "multilingual" in (s.fix or "")}
        return replace(
            planned,
            outcome="done",
            done=self._done,
            imported=imported,
            profile=self._profile(),
            next_steps=[*self._next, *(s for s in diagnosis.suggestions if s.fix not in mentioned)],
            doctor=diagnosis,
        )

    @property
    def _chosen(self) -> set[str]:
        """The settings that the user has set, and is therefore not asked about again."""
        return set(settings_file.given(self._home.store, self._home.settings_form))

    @property
    def _offers_learning(self) -> bool:
        return self._asks and not (self._params.learn or self._ctx.settings.learning)

    def _leave(self, message: str, command: str) -> None:
        self._next.append(Concern(message, command, optional=True))

    def _install(self) -> None:
        installation.copy_plugin(self._home)  # first, so that no older plugin meets a newer store
        self._ctx.engine.store(create=True)
        for path in self._home.store.parent.glob(f"{self._home.store.name}*"):
            if path.is_file():  # `hermes import` unpacks them readable by all.
                with suppress(OSError):
                    path.chmod(0o600)
        self._ctx.engine.update_settings({})  # The desktop app's form then shows them.
        self._done.append(f"Installed Deltos {VERSION} in {self._home.plugin}.")

    def _mirror_files(self) -> None:
        if self._mirrors:
            entries = mirror.follow_files(self._ctx.engine, self._home)
            self._done.append(f"Following USER.md and MEMORY.md. Entries so far: {entries:,}.")

    def _set_zone(self) -> None:
        """Fix the machine's zone as the user's, unless they or Hermes have chosen one."""
        ctx, found = self._ctx, self._ctx.engine.user_zone
        name = str(found.zone)
        if found.source == "machine":
            if self._asks and ctx.ask:
                name = self._ask_zone(name)
            elif "UTC" in name or not find_zone(name):  # A server's clock says nothing of its user.
                self._leave(
                    f"Days are counted in {name}, as on this machine. If you live elsewhere:",
                    "deltos config timezone Pacific/Auckland",
                )
                return
            if find_zone(name):
                admin.config(ctx, key="timezone", value=name)
        self._done.append(f"Days are counted in {name}.")

    def _ask_zone(self, default: str) -> str:
        question = "Your time zone"
        while self._ctx.ask and (name := self._ctx.ask(question, default).strip()) != default:
            if find_zone(name):
                return name
            question = f"{unknown_zone(name)}\nYour time zone"
        return default

    def _ask_if_alone(self) -> bool:
        """Ask whether anyone else uses this Hermes, and say whether that was just denied."""
        if not self._asks or "single_user" in self._chosen:
            return False
        is_alone = self._ctx.confirm(_ONE_USER)
        self._ctx.engine.update_settings({"single_user": is_alone})
        return is_alone

    def _link_accounts(self, *, is_alone: bool) -> None:
        """Link each account that the owner says is theirs. None is ever guessed."""
        ctx, home = self._ctx, self._home
        allowed = sole_gateway_users(home, installation.ask_for_variables(home, ALLOW_LISTS))
        with ctx.read() as gate:
            people = gate.people
            names = {
                account: people.name(account)
                for account in (*allowed, *accounts_apart(gate))
                if not people.same(account, OWNER)
                if (peer := people.find(account)) is None or peer.kind is PeerKind.HUMAN
            }
        if len(names) > _MAX_ACCOUNTS_OFFERED:
            self._leave(
                f"{len(names):,} accounts have a memory of their own. To link yours:",
                link_command("PLATFORM:ID"),
            )
            names = {}
        for account, name in names.items():
            known_as = account if name in account else f"{name} ({account})"
            if not self._asks:
                if not ctx.settings.single_user:
                    self._leave(
                        f"{known_as} is treated as another person. If that is you:",
                        link_command(account),
                    )
            elif ctx.confirm(f"Is {known_as} you? It would share your memory"):
                add_alias(ctx, alias=account, peer=OWNER, source="install", verified=True)
                self._done.append(f"Linked {known_as} to you.")
            elif is_alone:  # It would be taken for the owner when it next speaks.
                is_alone = False
                ctx.engine.update_settings({"single_user": False})
                self._done.append(
                    f"Since {known_as} is someone else, each person has their own memory."
                )
        if is_alone:
            self._done.append("You are the only user: direct chats and threads share your memory.")

    def _choose_model(self) -> None:
        ctx = self._ctx
        if not self._searches_by_meaning or ctx.settings.embedding_url:
            return
        if "embedding_model" not in ctx.settings.model_fields_set:
            with ctx.read() as gate:
                is_due = is_mostly_not_english(gate)
            if is_due:
                is_wanted = not self._asks or ctx.confirm(_MULTILINGUAL)
                ctx.engine.update_settings(
                    {"embedding_model": "multilingual" if is_wanted else "english"}
                )
                self._tries_multilingual = is_wanted

    def _choose_learning(self) -> None:
        ctx = self._ctx
        if self._params.learn or (
            self._offers_learning and ctx.confirm(f"{_LEARNING_COST}\nTurn on learning?")
        ):
            ctx.engine.update_settings({"learning": True})
        if ctx.settings.learning:
            self._done.append(f"Learning is on. {_LEARNING_COST * (not self._asks)}".strip())
        else:
            self._leave(
                "Learning is off, and memory works without it. It turns conversations into facts, "
                "with calls to your model that you pay for. To turn it on:",
                "deltos setup --learn",
            )

    def _add_semantic(self) -> None:
        """Turn on search by meaning. If that fails, memory goes by words and set-up goes on."""
        if not self._searches_by_meaning:
            return
        ctx = self._ctx
        ctx.progress("Preparing search by meaning", 0, None)
        try:
            installation.add_semantic(self._home)
        except ModelUnavailable as error:
            outcome = "Search goes by words for now"
            if self._tries_multilingual:
                # The English model may be at work already. The next run offers the other again.
                ctx.engine.update_settings({}, unset="embedding_model")
                outcome = "Most of your history is not in English, and is searched by words for now"
            self._leave(
                f"{outcome}, because {error}. To add search by meaning later:", "deltos setup"
            )
        else:
            self._done.append(
                "Search by meaning is on, with the multilingual model, since most of your history "
                "is not in English."
                if self._tries_multilingual
                else "Search by meaning is on."
            )

    def _profile(self) -> list[str]:
        with self._ctx.as_peer(OWNER).read() as gate:
            card = [line.text for line in gate.card(OWNER)]
            noted = [
                fact.text
                for fact in mirror.served_entries(gate, mirror.FILES["user"])
                if gate.people.same(fact.subject, OWNER)
            ]
        said = [line.text for line in show_profile(self._ctx, peer=OWNER)]
        return list(dict.fromkeys([*card, *noted, *said]))
