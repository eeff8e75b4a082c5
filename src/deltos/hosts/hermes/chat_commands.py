"""The commands that a person types in a chat, as `memory why` or as `/deltos why`.

Deltos acts on them itself, as the speaker, before any model sees the message. A command must be
the whole message. `memory off` and `memory on` belong to the session, since every host has them.
"""

import os
import re
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ...model import time
from ...model.errors import DeltosError, InvalidInput
from ...model.people import ASSISTANT, OWNER
from ...model.records import MIRROR_SOURCE, Kind, Record, Status
from ...model.refs import Ref
from ...operations.base import RequestContext
from ...session.off_record import OffRecordReason, explanation
from ...session.session import Session
from ...store.gate import Gate, Selection
from ...store.impressions import Impression
from ...store.index_reader import NO_FILTERS, IndexReader
from ...text.patterns import lazy_pattern
from ...text.quoting import one_line, quote, shorten
from ...text.terms import terms
from .home import Home
from .platforms import ChatContext, session_value

if TYPE_CHECKING:
    from ...retrieval.items import WordMatcher

HELP = """\
memory me: what is remembered about you
memory why: where the lines that were last recalled came from
memory pin REF, memory unpin REF: keep a line in every conversation, or stop
memory share REF, memory unshare REF: let everyone who uses this assistant know a line, or stop
memory off, memory on: stop and resume storing what you say here
memory pending: for the owner, what waits for approval
A few words of a line can stand for its REF. A message that starts with "off the record" is not \
stored, nor is a <private> part of one.""".splitlines()

_PREFIX = r"(?:memory|deltos)[ ,:]+"
_REF = r"[0-9a-z]{8}"
#: These have no slash, as Hermes keeps `/approve` for itself.
_APPROVAL = lazy_pattern(
    rf"(?P<addressed>{_PREFIX})?(?P<verb>pending|approve|reject)"
    rf"(?P<ids>(?:[ ,]+(?:all|(?:plan-|who-)?{_REF})){{0,50}})"
)
_COMMAND = lazy_pattern(
    rf"{_PREFIX}(?:(?P<help>help|commands)|(?P<me>me|profile|show|what do you know about me)"
    rf"|(?P<why>why)(?: was i told that)?(?: \[?(?P<ref>{_REF})\]?)?"
    rf"|(?P<verb>pin|unpin|share|unshare) (?P<line>.{{1,300}}?)(?: with everyone)?)"
    r"|(?P<asks_why>why (?:was i|were you) told (?:that|this))"
)
_REF_AND_WORDS = lazy_pattern(rf"\[?({_REF})\]?(?:[ :,]+(.+))?")
_MAX_LISTED, _MAX_ABOUT, _QUOTED_CHARS = 10, 20, 200
_SWITCH_COMMANDS = {
    "memory off": OffRecordReason.SWITCHED_OFF,
    "memory on": OffRecordReason.SWITCHED_ON,
}
_ACTED = "From Deltos, which has already acted on this message. Tell the {}:"

#: The id of a session that is made only to answer a slash command.
NO_CONVERSATION = "slash-command"
#: The gateway's session variables, by the arguments of `initialize` that they stand for.
_VARIABLES = {
    name: name.upper()
    for name in "platform user_id user_id_alt user_name chat_id chat_type thread_id".split()
} | {"gateway_session_key": "KEY"}

#: This process's conversations, the latest last. They go when Hermes drops their agents.
_live: weakref.WeakKeyDictionary[Session, tuple[ChatContext, Home]] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def on_message(ctx: RequestContext, session: Session, typed: str) -> str | None:
    """Carry out a message that is a command, and return what the model is to pass on."""
    words = _normalised(typed)
    ctx = replace(ctx, actor="chat", by_model=False)
    if approval := _APPROVAL.fullmatch(words):
        return _on_approval(ctx, session, approval)
    if (command := _COMMAND.fullmatch(words)) is None:
        return None
    return "\n".join([_ACTED.format("person"), *_answer(ctx, session, command)])


def on_slash_command(session: Session | None, arguments: str) -> str:
    """Carry out `/deltos ARGUMENTS`, and return the answer, which goes straight to the chat."""
    words = _normalised(f"memory {arguments}")
    if not (words in _SWITCH_COMMANDS or _APPROVAL.fullmatch(words) or _COMMAND.fullmatch(words)):
        words = "memory help"
    if words == "memory help":
        return "\n".join(HELP)
    as_message = f'Nothing was changed. Send "{words}" as an ordinary message instead.'
    if session is None:
        return f"Hermes does not say here who typed a slash command. {as_message}"
    ctx = RequestContext(session.engine, session.viewer, "chat")
    if reason := _SWITCH_COMMANDS.get(words):
        is_off, chat = reason is OffRecordReason.SWITCHED_OFF, session.conversation.names
        if chat.is_session and session.id == NO_CONVERSATION:
            return f"No conversation is under way here. {as_message}"
        if session.rules.excludes_chat(chat):
            reason = OffRecordReason.EXCLUDED_CHAT
        else:
            session.rules.switch(chat, session.speaker.handle, time.now(), off=is_off)
        return explanation(reason, chat, "Hermes")
    if approval := _APPROVAL.fullmatch(words):
        lines = _decide(ctx, approval) if _is_owner(ctx) else [_OWNER_ONLY]
        return "\n".join(lines or [_NOTHING_WAITS])
    command = _COMMAND.fullmatch(words)
    return "\n".join(_answer(ctx, session, command) if command else HELP)


def note_turn(session: Session, chat: ChatContext, home: Home) -> None:
    """Remember where a conversation is going on, for a slash command that is typed there."""
    with _lock:
        _live.pop(session, None)
        _live[session] = chat, home


def live_session(home: Home, session_id: str) -> Session | None:
    """Return the running conversation with this id, for a hook that belongs to no provider."""
    with _lock:
        live = [session for session, (_, at) in _live.items() if at.root == home.root]
    return next((session for session in reversed(live) if session.id == session_id), None)


def session_of_typist(
    home: Home, start: Callable[[Mapping[str, str | None]], Session | None]
) -> Session | None:
    """Return the session of whoever is typing a slash command, or `None` if that is in doubt.

    `start` makes one from the arguments of `initialize`, for a chat whose agent is not running.
    """
    with _lock:
        live = [(session, chat) for session, (chat, at) in _live.items() if at.root == home.root]
    given = {name: session_value(f"HERMES_SESSION_{key}") for name, key in _VARIABLES.items()}
    user = given["user_id"]
    # Where Hermes sets no variable, it reads the process's environment, which is nobody's turn.
    if user and user != os.environ.get("HERMES_SESSION_USER_ID"):
        if not (given["platform"] and given["chat_id"]):
            return None
        here = given["platform"], given["chat_id"], user
        for session, chat in reversed(live):
            is_theirs = session.speaker.handle == chat.speaker.handle
            # A thread stops being the owner's with the setting, not only at its next turn.
            is_theirs &= not chat.is_owners or session.engine.settings.single_user
            if is_theirs and (chat.platform, chat.chat_id, chat.user_id) == here:
                return session
        return start(given)
    is_terminal = all((chat.platform, chat.user_id) == ("cli", None) for _, chat in live)
    serves_others = any(name in sys.modules for name in ("gateway.run", "tui_gateway.server"))
    return live[-1][0] if live and is_terminal and not serves_others else None


def _normalised(typed: str) -> str:
    return " ".join(typed[:1000].lower().replace("`", "").split()).strip('"“”').rstrip(".!?")


def _answer(ctx: RequestContext, session: Session, command: re.Match[str]) -> list[str]:
    try:
        if command["verb"]:
            return _change_line(ctx, command["verb"], command["line"])
        if command["why"] or command["asks_why"]:
            return _why(ctx, session, command["ref"])
        return _about_me(ctx) if command["me"] else HELP
    except DeltosError as error:
        return [f"Nothing was changed: {one_line(str(error))}"]


def _listed(ctx: RequestContext, lines: Sequence[tuple[Ref, str]], limit: int) -> list[str]:
    """Return a list of quotations, and note them as shown so that forgetting finds the reply."""
    if ctx.session:
        ctx.session.saw(ref for ref, _ in lines[:limit])
    listed = [f"- {_quoted(text)} [{ref.short}]" for ref, text in lines[:limit]]
    return listed + [f"- and {len(lines) - limit} more"] * (len(lines) > limit)


def _quoted(text: str) -> str:
    return quote(shorten(text, _QUOTED_CHARS))


# What do you know about me?


def _own_lines(ctx: RequestContext) -> list[tuple[Ref, str]]:
    """Return the speaker's card, profile and other facts, as far as this chat may see them."""
    from ...operations.profile import show_profile

    profile = [(line.ref, line.text) for line in show_profile(ctx, all=True)]
    with ctx.read() as gate:
        person = ctx.viewer.person or OWNER
        card = [(line.ref, line.text) for line in gate.card(person)]
        newest = Selection(kinds=[Kind.FACT], subject=person, newest_first=True, limit=500)
        facts = [(fact.ref, fact.text) for fact in gate.select(newest)]
    distinct: dict[str, Ref] = {}
    for ref, text in (*card, *profile, *facts):
        distinct.setdefault(text, ref)
    return [(ref, text) for text, ref in distinct.items()]


def _about_me(ctx: RequestContext) -> list[str]:
    lines = _listed(ctx, _own_lines(ctx), _MAX_ABOUT)
    heading = "This is remembered about you:" if lines else "Nothing lasting is known about you."
    in_group = ["A group sees nothing private. Ask in a direct chat for the rest."]
    closing = 'Past conversations can be recalled too. "memory help" lists what you can do.'
    return [heading, *lines, *in_group * (ctx.viewer.chat is not None), closing]


# Why was I told that?


def _why(ctx: RequestContext, session: Session, ref: str | None) -> list[str]:
    """Explain the lines that the conversation was given last, or the one that `ref` names."""
    from ...operations.profile import show_profile
    from ...retrieval.items import WordMatcher

    on_profile = {line.ref.version for line in show_profile(ctx)}
    with ctx.read() as gate:
        shown = [each for each in session.shown(gate) if not each.noticed]
        records = {r.version: r for r in gate.by_versions(each.item for each in shown)}
        shown = [each for each in shown if each.item in records]
        if ref:
            shown = [each for each in shown if records[each.item].ref.short == ref]
        if not shown:
            what = f"[{ref}] was not" if ref else "Nothing has been"
            return [f"{what} recalled in this conversation."]
        latest = max(each.after for each in shown)
        last = [each for each in shown if each.after == latest]
        prompt = _prompt_of(gate, last[0])
        matcher = WordMatcher(prompt, IndexReader(gate, NO_FILTERS))
        lines = [
            _explained(gate, records[each.item], matcher, each.item in on_profile) for each in last
        ]
    heading = "Memory last gave these lines" + (f", for {_quoted(prompt)}:" if prompt else ":")
    more = [f"- and {len(lines) - _MAX_ABOUT} more"] * (len(lines) > _MAX_ABOUT)
    return [heading, *lines[:_MAX_ABOUT], *more]


def _prompt_of(gate: Gate, shown: Impression) -> str:
    """Return the prompt that something was shown for, if it is stored."""
    following = Selection(
        kinds=[Kind.MESSAGE], session=shown.session, after_id=shown.after, limit=1
    )
    return next((each.text for each in gate.select(following) if each.role == "user"), "")


def _explained(gate: Gate, record: Record, matcher: "WordMatcher", is_on_profile: bool) -> str:
    if refusal := gate.refusal(record, any_time=True):
        return f"- [{record.ref.short}] is no longer in use ({refusal})."
    text = matcher.passage(record.text, _QUOTED_CHARS - 2)  # Each end may gain an ellipsis.
    reasons = []
    if is_on_profile or record.kind is Kind.CARD:
        reasons.append("every conversation is given it")
    if found := matcher.words_in(record.text):
        reasons.append(f"it matched {', '.join(map(quote, found[:6]))}")
    elif found := matcher.words_in(" ".join(record.details.applies_to)):
        reasons.append(f"it was saved for requests about {', '.join(map(quote, found[:6]))}")
    reason = "; ".join(reasons) or "no word matched, so it came by meaning, date or a search"
    origin = f"{_origin(gate, record)} on {gate.day_of(record.at)}"
    return f"- {_quoted(text)} [{record.ref.short}]: {origin}; {reason}."


def _origin(gate: Gate, record: Record) -> str:
    """Say who said or saved a record, and where."""

    def name(handle: str) -> str:
        if gate.people.same(handle, gate.viewer.person):
            return "you"
        is_assistant = gate.people.same(handle, ASSISTANT)
        return "the assistant" if is_assistant else quote(shorten(gate.people.name(handle), 60))

    if record.source == MIRROR_SOURCE:
        return "copied from Hermes's own notes"
    said = [record] if record.kind is Kind.MESSAGE else gate.evidence(record)
    if not said:
        return f"saved by {name(record.author)}"
    session = gate.people.session(said[0].session or "")
    place = one_line((session and session.platform) or said[0].source)
    verb = "said" if record.kind is Kind.MESSAGE else "saved from words said"
    return f"{verb} by {name(said[0].author)} ({place})"


# Pinning and sharing


def _change_line(ctx: RequestContext, verb: str, named: str) -> list[str]:
    from ...operations import profile

    given = _REF_AND_WORDS.fullmatch(named)
    if given and _is_ref(ctx, given[1]):
        ref, words = given[1], given[2]
    else:
        wanted = set(terms(named))
        found = [line for line in _own_lines(ctx) if wanted and wanted <= set(terms(line[1]))]
        if not found:
            raise InvalidInput('no line about you has that ref or those words; try "memory me"')
        # Sharing cannot be untold, so it never acts on a guess.
        if len(found) > 1 or verb == "share":
            asking = f'Nothing was changed yet. To go on, say "memory {verb} REF" for one of these:'
            return [asking, *_listed(ctx, found, _MAX_LISTED)]
        ref, words = found[0][0].short, found[0][1]
    change, outcome = {
        "pin": (profile.pin, "Pinned, so that every conversation that may see it is given it:"),
        "unpin": (profile.unpin, "No longer pinned:"),
        "share": (profile.share_line, "Now known to everyone who uses this assistant:"),
        "unshare": (profile.unshare_line, "No longer shared with everyone:"),
    }[verb]
    done = change(ctx, ref=ref, words=words)
    heading = outcome if done.status is Status.ACTIVE else "This waits for the owner's approval:"
    return [heading, *_listed(ctx, list(zip(done.refs, done.lines, strict=True)), _MAX_LISTED)]


def _is_ref(ctx: RequestContext, word: str) -> bool:
    with ctx.read() as gate:
        try:
            gate.locate(word)
        except DeltosError:
            return False
    return True


# What waits for the owner

_OWNER_ONLY = "Nothing was changed: only the owner can see or decide what waits."
_NOTHING_WAITS = "Nothing that this chat may see is waiting."


def _is_owner(ctx: RequestContext) -> bool:
    with ctx.read() as gate:
        return gate.people.same(ctx.viewer.person, OWNER)


def _on_approval(ctx: RequestContext, session: Session, command: re.Match[str]) -> str | None:
    if not _is_owner(ctx):
        return f"From Deltos: {_OWNER_ONLY}" if command["addressed"] else None
    with ctx.read() as gate:
        before = _APPROVAL.fullmatch(_normalised(session.previous_prompt(gate) or ""))
    # A bare "approve all" may be about anything, unless it follows the list.
    is_for_deltos = command["addressed"] or (before and before["verb"] == "pending")
    ids, acted = _ids(command), _ACTED.format("owner")
    if command["verb"] != "pending" and not (is_for_deltos or (ids and "all" not in ids)):
        return None
    try:
        lines = _decide(ctx, command)
    except DeltosError as error:
        return f"{acted} nothing was changed: {one_line(str(error))}" if is_for_deltos else None
    return "\n".join([acted, *(lines or [_NOTHING_WAITS])]) if lines or is_for_deltos else None


def _ids(command: re.Match[str]) -> list[str]:
    return command["ids"].replace(",", " ").split()


def _decide(ctx: RequestContext, command: re.Match[str]) -> list[str]:
    from ...operations import maintenance

    verb, ids = command["verb"], _ids(command)
    if verb == "pending" or not ids:
        items = maintenance.pending(ctx, ids=ids, limit=_MAX_LISTED + 1)
        heading = 'These wait. Answer with "memory approve ID" or "memory reject ID", or all.'
    else:
        decided = (maintenance.approve if verb == "approve" else maintenance.reject)(ctx, ids=ids)
        items = decided.items
        heading = f"{len(items)} {decided.decision}; {decided.left} still waiting."
    if ctx.session:  # so that forgetting one of these also takes the reply that repeats it
        ctx.session.saw(item.ref for item in items[:_MAX_LISTED] if item.ref)
    lines = [
        f"- {item.id} ({item.kind}; {item.why}): {_quoted(item.text)}"
        for item in items[:_MAX_LISTED]
    ]
    more = ["- and more; `deltos pending` and `deltos history` list them"]
    return [heading, *lines, *more * (len(items) > len(lines))] if items else []
