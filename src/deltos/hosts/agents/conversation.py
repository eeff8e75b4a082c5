"""An agent's conversation, taken up again by each hook that needs the store.

A prompt is stored when it is sent, so that an interruption cannot lose it and forgetting can find
it. Until the reply, the spool holds only the turn's name and its tool calls.
"""

import json
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from time import monotonic
from typing import TypeVar

from ...model import time
from ...model.errors import BadSettings, DeltosError, InvalidInput, Unavailable
from ...model.people import OPERATOR, OWNER, Speaker
from ...retrieval.dense import ModelRetriever
from ...retrieval.embedding_models import is_present
from ...runtime import incidents
from ...runtime.engine import Engine
from ...session.conversation import Conversation
from ...session.session import Session
from ...session.turns import Turn, spool_path, spool_turn
from ...store import vectors
from ...store.files import create_private, write_atomically
from ...store.projects import project_at
from ...text.actions import Action
from ...text.decoding import decode_utf8
from ...text.folding import normalise, storable
from .. import host_of
from ..hermes.installation import upgrade_before_migrating
from . import text_at, value_at
from .hook import BadHookCall, HookCall
from .parsing import AUTOMATION, clean, is_machine_written, markdown_entries

T = TypeVar("T")

#: What an agent is asked to wait for a hook. The limits below keep well within it.
TIMEOUT_SECONDS = 30
_READ_SECONDS, _WRITE_SECONDS = 6.0, 8.0
#: How long turns in the spool wait for the lock, before they are left for the next hook.
_REPLAY_SECONDS = 0.1
#: No further batch is begun after this long, or after this many records.
_EMBEDDING_SECONDS, _EMBEDDED_RECORDS = 1.0, 48
#: Claude Code and Codex cut context at about 10,000 characters. Codex counts bytes.
_MAX_CONTEXT_CHARS = 9_000
#: A turn that has been silent for this long belongs to an agent that was killed.
_ABANDONED_SECONDS = 24 * 3600
_MAX_INSTRUCTIONS_BYTES = 1 << 18


def answer(call: HookCall) -> str:
    """Handle any event but a tool's, and return the context to add, if any."""
    with _resumed(call) as conversation:
        if call.meaning == "prompt":
            return conversation.begin_turn()
        if call.meaning == "compacted":
            _within(_WRITE_SECONDS, conversation.session.compact)
        elif call.meaning == "reply":
            conversation.end_turn(clean(text_at(call.event, call.agent.reply_field)))
            conversation.close_abandoned()
            conversation.embed()
        else:
            conversation.end_turn("")
            _within(_WRITE_SECONDS, conversation.session.end)
    return ""


def after_failure(call: HookCall, failure: Action) -> str:
    """Add a failed command to the open turn, and return what cured it before, if anything did."""
    call.append_call({"failed": failure.command, "error": failure.error})
    with _resumed(call) as conversation:
        line = _within(_READ_SECONDS, lambda: conversation.session.cure(failure))
        if line:
            with conversation.reporting():
                _within(_WRITE_SECONDS, conversation.session.save)
        return line


def report(store: str, during: str, error: Exception) -> None:
    """Leave a failure for `deltos status`, and name it on standard error."""
    error = InvalidInput(str(error)) if isinstance(error, BadHookCall) else error
    print(f"deltos: {during} failed: {incidents.describe(error)}", file=sys.stderr)
    incidents.log.addHandler(logging.NullHandler())  # or Python would print it a second time
    with suppress(ValueError):  # The store's path has no name to put a file beside.
        incidents.record(Path(store).absolute(), during, error)


@dataclass(frozen=True, slots=True)
class OpenTurn:
    """What a conversation's next hook has to know. Its file holds it as JSON."""

    #: The name of the prompt that awaits a reply. It is empty if none is to be stored.
    name: str = ""
    session: str = ""
    directory: str | None = None
    #: The last prompt was off the record, and has had no reply yet.
    is_off_record: bool = False
    #: Words were off the record while the store could not be written, so that no later reply
    #: can be checked against them.
    is_unguarded: bool = False


class AgentConversation:
    """One conversation of an agent, for as long as one hook runs."""

    def __init__(self, call: HookCall, engine: Engine) -> None:
        self._call, self._engine = call, engine
        self._file = Path(call.turn_file)
        self._open = _read_turn(self._file)
        # Whoever made Hermes start this agent may not be the owner.
        self._is_delegated = engine.host.is_agent_shell()

    @cached_property
    def session(self) -> Session:
        return self._session(self._call.session, text_at(self._call.event, "cwd"))

    def begin_turn(self) -> str:
        """Store the prompt, and return what the model is to be told with it."""
        call, session = self._call, self.session
        if not isinstance(value_at(call.event, "prompt"), str):
            raise BadHookCall(f"the event from {call.agent.title} has no prompt")
        self._store_answer(self._file, self._open, "")  # The turn before was interrupted.
        prompt = clean(text_at(call.event, "prompt"))
        session.begin(prompt)
        told = []
        with self.reporting():
            told.append(_within(_READ_SECONDS, lambda: session.off_record_notice(call.agent.title)))
            told.append(_within(_READ_SECONDS, lambda: self._context(prompt, len(told[0]))))
        turn = session.finish(prompt, "")
        if self._is_delegated or is_machine_written(prompt) or call.agent.is_unattended(call.event):
            turn = replace(turn, speaker=AUTOMATION)
        self._record(session, turn)
        # The reply answers an interrupted prompt too.
        is_off_record = turn.off_record or self._open.is_off_record
        is_unguarded = self._open.is_unguarded or session.has_unguarded_words
        name = "" if is_off_record or is_unguarded else turn.name
        opened = OpenTurn(name, session.id, turn.session.directory, is_off_record, is_unguarded)
        with self.reporting():
            write_atomically(self._file, json.dumps(asdict(opened)))
            if name and self._keeps_actions():
                create_private(Path(call.calls_file))
        return "\n".join(filter(None, told))

    def end_turn(self, reply: str) -> None:
        """Store the reply and the actions of the open turn, if there is one."""
        self._store_answer(self._file, self._open, reply)
        if self._open.is_unguarded:
            write_atomically(self._file, json.dumps(asdict(OpenTurn(is_unguarded=True))))
        else:
            self._file.unlink(missing_ok=True)

    def close_abandoned(self) -> None:
        """Store the actions of one turn that its agent never ended, and remove its files."""
        oldest = time.now().timestamp() - _ABANDONED_SECONDS
        for file in self._file.parent.glob(f"{self._call.agent.name}-*.turn"):
            with suppress(FileNotFoundError):  # Another hook may be doing the same.
                both = file, *filter(Path.exists, [file.with_suffix(".calls")])
                is_old = max(each.stat().st_mtime for each in both) < oldest
                if is_old and not (turn := _read_turn(file)).is_unguarded:
                    self._store_answer(file, turn, "")
                    file.unlink()
                    return

    def embed(self) -> None:
        """Embed a bounded batch, since no other process may be running that would."""
        with suppress(Unavailable, BadSettings):  # Storing the turn has reported it.
            _within(_READ_SECONDS, self._embed)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Go on after a failure, and leave it for `deltos status`."""
        try:
            yield
        except Exception as error:
            report(self._call.store, f"the hook of {self._call.agent.title}", error)

    def _session(self, id_: str, directory: str | None) -> Session:
        directory = storable(directory or "") or None
        conversation = Conversation(
            id=id_,
            speaker=Speaker(OWNER, is_resolved=True),
            source=self._call.agent.name,
            profile=self._engine.host.profile,
            platform=self._call.agent.name,
            directory=directory,
            repository=project_at(directory),
            work_only=self._call.work_only or self._is_delegated,
        )
        return Session(self._engine, conversation)

    def _context(self, prompt: str, reserved: int) -> str:
        reserved += max(0, self._engine.settings.context_budget - _MAX_CONTEXT_CHARS)
        return self.session.context(prompt, reserved=reserved, held=self._instructions()).text

    def _instructions(self) -> set[str]:
        """Return the entries of the file that the agent gives its model by itself."""
        path = Path(self._call.agent.home(), self._call.agent.instructions_file)
        with suppress(OSError), path.open("rb") as file:
            text = decode_utf8(file.read(_MAX_INSTRUCTIONS_BYTES))
            return set(map(normalise, markdown_entries(text)))
        return set()

    def _keeps_actions(self) -> bool:
        with suppress(BadSettings):
            return self._engine.settings.save_messages and self._engine.settings.save_actions
        return False

    def _store_answer(self, file: Path, opened: OpenTurn, reply: str) -> None:
        calls = file.with_suffix(".calls")
        actions = list(_read_actions(calls, opened.directory)) if opened.name else []
        if opened.name and (reply or actions):
            session = self._session(opened.session, opened.directory)
            turn = session.finish("", reply, actions=actions)
            self._record(session, replace(turn, name=opened.name))
        calls.unlink(missing_ok=True)

    def _record(self, session: Session, turn: Turn) -> None:
        """Store a turn, or else spool it."""
        with self.reporting():
            try:
                _within(_WRITE_SECONDS, lambda: session.record(turn, timeout=_REPLAY_SECONDS))
            except Exception as error:
                # The session spools a turn itself after the failures that it expects.
                is_spooled = isinstance(error, DeltosError) and not isinstance(error, HookTimeout)
                store = self._engine.path.resolve()
                if not (is_spooled or spool_path(store, turn).exists()):
                    spool_turn(store, turn)
                raise

    def _embed(self) -> None:
        engine, settings = self._engine, self._engine.settings
        retriever = engine.retriever()
        is_at_hand = settings.embedding_url or is_present(settings.embedding_model)
        if not (isinstance(retriever, ModelRetriever) and is_at_hand):
            return
        with engine.store().read(OPERATOR) as gate:
            if not vectors.backlog(gate, 1):
                return
        counts: list[int] = []
        deadline = monotonic() + _EMBEDDING_SECONDS

        def go_on(embedded: int) -> bool:
            counts.append(embedded)
            is_due = len(counts) == 1 and not embedded  # The first batch held only statements.
            return is_due or (sum(counts) < _EMBEDDED_RECORDS and monotonic() < deadline)

        retriever.work(go_on)


class HookTimeout(Unavailable):
    """A hook gave up waiting, so that the agent could go on."""


def _within(seconds: float, job: Callable[[], T]) -> T:
    """Return what `job` does, or leave it running on a thread that will not outlive the process."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(job())
        except Exception as error:
            result.set_exception(error)

    thread = threading.Thread(target=run, name="deltos-hook", daemon=True)
    thread.start()
    thread.join(seconds)
    if not result.done():
        raise HookTimeout(f"memory did not answer within {seconds:g} s; run `deltos doctor`")
    return result.result()


@contextmanager
def _resumed(call: HookCall) -> Iterator[AgentConversation]:
    path = Path(call.store).absolute()
    upgrade_before_migrating(path)
    engine = Engine(path, host_of(path))
    try:
        yield AgentConversation(call, engine)
    finally:
        engine.release()


def _read_turn(file: Path) -> OpenTurn:
    try:
        return OpenTurn(**json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return OpenTurn()


def _read_actions(file: Path, directory: str | None) -> Iterator[Action]:
    try:
        lines = file.read_bytes().splitlines()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):  # An erasure may remove it.
        return
    for line in filter(None, lines):
        try:
            call = json.loads(line)
        except ValueError:  # A hook was killed while it wrote.
            continue
        if path := text_at(call, "file"):
            yield Action.changed(path, directory)
        elif command := text_at(call, "failed"):
            yield Action(command=command, succeeded=False, error=text_at(call, "error"))
        else:
            code = value_at(call, "exit_code")
            yield Action.ran(text_at(call, "command"), "", code if isinstance(code, int) else None)
