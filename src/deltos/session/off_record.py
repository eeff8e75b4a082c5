"""Deciding what is off the record. Live conversations and imports apply these same rules.

A message is off the record if it starts by saying so, if its writer has switched the chat off,
or if the operator excludes its chat or its wording. A `<private>` span takes only a part of it.
In each case the replies go too.
"""

import json
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from enum import Enum
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Self

from ..model.errors import Unavailable
from ..model.people import Audience
from ..model.settings import Settings
from ..model.time import to_micros
from ..store.files import create_private, side_file
from ..text.folding import fold
from ..text.messages import split_private
from ..text.patterns import lazy_pattern


class OffRecordReason(Enum):
    """Why a turn is off the record. The value is what the person is told."""

    ASKED = "This message and the reply to it are off the record, and are not stored."
    SPAN = "The <private> part of this message is not stored, nor is the reply."
    SWITCHED_OFF = 'Memory is now off: nothing you say in {here} is stored until "memory on".'
    SWITCHED_ON = "Memory is on in {here} from your next message."
    PAUSED = 'Memory is still off for you in {here}, until you say "memory on".'
    EXCLUDED_CHAT = "The operator has excluded this chat from memory, so nothing here is stored."
    EXCLUDED_WORDS = "The operator excludes messages like this one, so it is not stored."

    @property
    def is_lasting(self) -> bool:
        """Whether it holds for turn after turn, so that telling of it once is enough."""
        return self in (OffRecordReason.PAUSED, OffRecordReason.EXCLUDED_CHAT)


SWITCHES = OffRecordReason.SWITCHED_OFF, OffRecordReason.SWITCHED_ON
_OUTRANK_A_PAUSE = (*SWITCHES, OffRecordReason.EXCLUDED_CHAT)


@dataclass(frozen=True, slots=True)
class ScreenedText:
    """A person's message, split into what may be stored and what later replies must not repeat."""

    kept: str
    withheld: str = ""
    reason: OffRecordReason | None = None


@dataclass(frozen=True, slots=True)
class ChatNames:
    """The names by which a conversation can be switched off or excluded."""

    #: What `memory off` applies to: the chat if it outlasts a conversation, else the session.
    switch: str
    every: frozenset[str]
    is_group: bool

    @property
    def is_session(self) -> bool:
        """Whether the switch ends with the conversation."""
        return self.switch.startswith("session:")

    @classmethod
    def of(
        cls, session: str, platform: str | None, external_id: str | None, audience: Audience | None
    ) -> Self:
        group = audience[5:] if audience and audience.startswith("chat:") else None
        chat = f"{platform}:{external_id}" if platform and external_id else None
        names = chat, group, f"session:{session}", platform
        switch = chat or group or f"session:{session}"
        return cls(switch, frozenset(filter(None, names)), group is not None)


@dataclass(frozen=True, slots=True)
class ChatSwitch:
    """One `memory off` or `memory on`. The file of switches holds these, one on each line."""

    chat: str
    #: Whose turns it applies to in a group. It is empty for a direct chat.
    speaker: str
    at: int
    off: bool


class OffRecordRules:
    """One store's rules, as its settings and its file of switches have them now.

    The switches lie beside the store, so that `memory off` works while the store is locked or
    damaged, and restoring a backup does not turn a chat on again.
    """

    def __init__(self, store: Path, settings: Settings) -> None:
        self._file = switches_file(store)
        self._settings = settings

    def screen(
        self, text: str, chat: ChatNames, speaker: str | None, at: datetime | None = None
    ) -> ScreenedText:
        """Split a person's message by every rule. `speaker` and `at` are as for `is_paused`."""
        screened = self.screen_message(text, chat)
        if screened.reason not in _OUTRANK_A_PAUSE and self.is_paused(chat, speaker, at):
            return ScreenedText("", text, OffRecordReason.PAUSED)
        return screened

    def screen_message(self, text: str, chat: ChatNames) -> ScreenedText:
        """Split a person's message by every rule but the chat's switch."""
        if self.excludes_chat(chat):
            return ScreenedText("", "", OffRecordReason.EXCLUDED_CHAT)
        screened = screen_words(text)
        if self.excludes_words(screened.kept):
            return ScreenedText("", text, OffRecordReason.EXCLUDED_WORDS)
        return screened

    def storable(self, text: str) -> str:
        """Return what may be kept of a text that no person typed, such as a reply or a fact."""
        kept, _ = split_private(text)
        return "" if self.excludes_words(kept) else kept

    def excludes_chat(self, chat: ChatNames) -> bool:
        excluded = self._settings.exclude_chats
        return any(fnmatchcase(name, pattern) for pattern in excluded for name in chat.every)

    def excludes_words(self, text: str) -> bool:
        patterns = self._settings.exclude_patterns
        return any(re.search(pattern, text, re.IGNORECASE) for pattern in patterns)

    def is_paused(self, chat: ChatNames, speaker: str | None, at: datetime | None = None) -> bool:
        """Say whether `speaker`, or else anyone, had the chat off at a time, by default now."""
        paused = self.paused(chat.every, at)
        return any(speaker is None or each.speaker in ("", speaker) for each in paused)

    def was_ever_paused(self, chat: ChatNames) -> bool:
        return any(each.chat in chat.every for each in self._switches())

    def paused(
        self, chats: Collection[str] | None = None, at: datetime | None = None
    ) -> list[ChatSwitch]:
        """Return the switches that have `chats`, or any chat, off at a time, by default now."""
        latest = {
            (each.chat, each.speaker): each
            for each in self._switches()
            if (chats is None or each.chat in chats) and (at is None or each.at <= to_micros(at))
        }
        return [each for each in latest.values() if each.off]

    def switch(self, chat: ChatNames, speaker: str, at: datetime, *, off: bool) -> None:
        """Turn memory off or on for `speaker` in a chat. Doing so twice changes nothing."""
        own = [each for each in self.paused(chat.every) if each.speaker in ("", speaker)]
        if off:
            whose = speaker if chat.is_group else ""
            changes = [] if own else [ChatSwitch(chat.switch, whose, to_micros(at), off=True)]
        else:
            changes = [ChatSwitch(e.chat, e.speaker, to_micros(at), off=False) for e in own]
        for change in changes:
            self._append(change)

    def _append(self, change: ChatSwitch) -> None:
        try:
            create_private(self._file)
            with self._file.open("ab", buffering=0) as file:
                # The line break comes first, so that a torn line cannot spoil the next.
                file.write(f"\n{json.dumps(asdict(change))}".encode())
                os.fsync(file.fileno())
        except OSError as error:
            raise Unavailable(f"cannot write {self._file}: {error.strerror}") from error

    def _switches(self) -> Sequence[ChatSwitch]:
        try:
            status = self._file.stat()
            return _read_switches(self._file, status.st_mtime_ns, status.st_size)
        except (FileNotFoundError, NotADirectoryError):
            return ()
        except OSError as error:
            raise Unavailable(f"cannot read {self._file}: {error.strerror}") from error


class TranscriptScreen:
    """Applies the rules to the messages of one past conversation, which it is given in order."""

    def __init__(
        self, rules: OffRecordRules, chat: ChatNames, *, knows_authors: bool = False
    ) -> None:
        self._rules, self._chat, self._knows_authors = rules, chat, knows_authors
        #: Those who have said `memory off` in it, and not yet `memory on`.
        self._switched_off: set[str] = set()
        self._is_answering_off_record = self._was_answered = False

    def screen(self, text: str, author: str, role: str, at: datetime) -> ScreenedText:
        """Return what may be stored of the next message."""
        # Where a source may not know who wrote in a group, anyone's switch counts. What the
        # others said meanwhile was captured live.
        rules, chat, speaker = self._rules, self._chat, author if self._knows_authors else None
        if role != "user":
            self._was_answered = True
            is_off = rules.excludes_chat(chat) or rules.is_paused(chat, speaker, at)
            return ScreenedText(
                "" if is_off or self._is_answering_off_record else rules.storable(text)
            )
        screened = rules.screen(text, chat, speaker, at)
        if screened.reason is OffRecordReason.SWITCHED_OFF:
            self._switched_off.add(author)
        elif screened.reason is OffRecordReason.SWITCHED_ON:
            self._switched_off.discard(author)
        elif author in self._switched_off:
            screened = ScreenedText("", text, OffRecordReason.PAUSED)
        is_unanswered = self._is_answering_off_record and not self._was_answered
        self._is_answering_off_record = is_unanswered or screened.reason is not None
        self._was_answered = False
        return screened


@lru_cache(maxsize=8)
def switches_file(store: Path) -> Path:
    """Return the file that says when each chat was taken off the record, and put back."""
    return side_file(store.resolve(), "switches")


@lru_cache(maxsize=8)
def _read_switches(path: Path, *_stamp: int) -> tuple[ChatSwitch, ...]:
    found = []
    for line in path.read_bytes().splitlines():
        try:
            given = json.loads(line)
            chat, speaker = str(given["chat"]), str(given["speaker"])
            found.append(ChatSwitch(chat, speaker, int(given["at"]), bool(given["off"])))
        except (ValueError, TypeError, KeyError):
            continue
    return tuple(found)


def explanation(reason: OffRecordReason, chat: ChatNames, host: str) -> str:
    """Return what the person is told. `host` names the program that they talk in."""
    here = "this conversation" if chat.is_session else "this chat"
    told = reason.value.format(here=here)
    if reason is OffRecordReason.SWITCHED_ON:
        return told
    return f"{told} Earlier memories stay, and {host} keeps its own copy of the chat."


def notice(reason: OffRecordReason, chat: ChatNames, host: str) -> str:
    """Return the line that asks the model to pass the explanation on."""
    order = "" if reason is OffRecordReason.SWITCHED_ON else "Save none of this with any tool. "
    return f"From Deltos. {order}Tell the person, briefly: {explanation(reason, chat, host)}"


# The words that ask for it. They are compared without case or accents.

_LEAD_INS = (
    r"@[\w.-]+|<@\w+>|hermes|ok(?:ay)?|so|and|but|also|btw|by the way|hey|hi|well|just|now",
    r"actually|please|pls|strictly|totally|completely|going|keep (?:this|it)",
    r"this (?:is|stays|one is|one's)|(?:let'?s|can we|could we|can you)(?: go| talk| speak)?",
    r"bitte|mal|ganz|nur|das bleibt|por favor|esto es|que quede|s'il (?:te|vous) plaît|per favore",
    r"пожалуйста|это|только|请|請|これは|ここからは|이건",
)
#: Set phrases, which mean it whatever follows. Alone, one of them switches the chat off.
_IDIOMS = (
    r"off[\s-]?(?:the[\s-]?)?record",
    r"unter uns gesagt|ausserhalb des protokolls|nicht f(?:ü|ue)rs? (?:das )?protokoll",
    r"extraoficialmente|fuera de (?:registro|actas?)|fora d[eo] registr?o",
    r"officieusement|hors (?:micro|procès-verbal)|ufficiosamente|fuori verbale",
    r"не для (?:записи|протокола)|не під запис|poza protokołem|kayıt dışı(?=[,:]| olarak|$)",
    r"オフレコ(?:なんだけど|だけど|ですが|で)?|오프 ?더 ?레코드로?",
)
#: Requests that can go on as another sentence: "don't save this file", "don't remember this song".
_REQUESTS = (
    r"(?:don'?t|do not|never) (?:remember|save|store|record|log|memori[sz]e) (?:any of )?"
    r"(?:this(?: one| message)?|the following|what follows|what i'?m about to (?:say|tell you))"
    r"(?: (?:in|to) (?:your )?memory)?",
    r"not for (?:the record|(?:your )?memory)|inoffiziell|e[nm] off",
    r"(?:merke? dir|speichere?) (?:das|dies) (?:bitte )?nicht|nicht (?:speichern|merken)",
    r"no (?:recuerdes|guardes|memorices) esto|não (?:lembre|guarde|salve|memorize) d?is[st]o",
    r"(?:ne (?:retiens|retenez|mémorisez?)|n'enregistrez?) pas (?:ça|ceci|cela)",
    r"non (?:ricordare|salvare|memorizzare) questo|onthoud dit niet|sla dit niet op",
    r"не (?:запоминай|сохраняй|записывай)(?:те)?(?: это(?:го)?)?|не запам'ятовуй(?: це(?:го)?)?",
    r"nie zapamiętuj(?: tego)?|bunu (?:kaydetme|hatırlama)|لا (?:تحفظ|تتذكر|تسجل) هذا",
    r"(?:不要|别|別)(?:记住|記住|记录|記錄|保存|记|記)(?:这个|這個|这条|這條|这件事|這件事)?",
    r"(?:(?:記録|記憶|保存)し|覚え)ないで(?:ください)?|(?:기억|저장)하지 ?마(?:세요)?",
)
_SWITCH = lazy_pattern(
    r"/?(?:memory|deltos)[ ,:]+(?:(?P<off>off|pause)|on|resume)"
    r"|(?:turn|switch) (?:(?P<also_off>off) memory|memory (?:(?P<off_last>off)|on)|on memory)"
    r"|(?:(?:ok(?:ay)?,? )?(?:we'?re )?back )?on the record(?: again)?"
)
_OPENING_CHARS, _JOINED_LINES = 200, 8
_LINE_BREAKS = lazy_pattern(r"\n\s*")


@cache
def _opening() -> re.Pattern[str]:
    lead_in, idiom, request = (fold("|".join(each)) for each in (_LEAD_INS, _IDIOMS, _REQUESTS))
    # In "off the record means ..." and "Off the Record is an album", the phrase is a name.
    not_a_name = r"(?![a-zа-я])(?![\"'”]? (?:is an? |was an? |means |messaging ))"
    clause_end = r"(?=\s*(?:$|[^\w\s']|\n)| (?:but|please|pls|ok|i|my)\b)"
    return re.compile(
        rf"[^\w@<]*(?:(?:{lead_in})[\s,:!.、-]*){{0,4}}"
        rf"(?:(?P<idiom>{idiom}){not_a_name}|(?:{request}){clause_end})"
    )


def screen_words(text: str) -> ScreenedText:
    """Split a person's message by what it says itself, whatever the chat and the settings."""
    start = _folded_start(text)
    if switch := _SWITCH.fullmatch(" ".join(start.split()).strip('`"“”.!')):
        is_off = switch.lastgroup is not None
        reason = OffRecordReason.SWITCHED_OFF if is_off else OffRecordReason.SWITCHED_ON
        return ScreenedText("", "", reason)
    if asked := _opening().match(start):
        rest = start[asked.end() :].removesuffix("please")
        if asked["idiom"] and len(text) <= _OPENING_CHARS and not any(map(str.isalnum, rest)):
            return ScreenedText("", "", OffRecordReason.SWITCHED_OFF)
        return ScreenedText("", _after_opening(text, start), OffRecordReason.ASKED)
    # Messengers join messages that are sent in quick succession, a line for each.
    for line in islice(_LINE_BREAKS.finditer(text), _JOINED_LINES):
        start = _folded_start(text[line.end() :])
        if (asked := _opening().match(start)) and asked["idiom"]:
            kept, spans = split_private(text[: line.start()])
            withheld = "\n".join([*spans, _after_opening(text[line.end() :], start)])
            return ScreenedText(kept, withheld, OffRecordReason.ASKED)
    kept, spans = split_private(text)
    return ScreenedText(kept, "\n".join(spans), OffRecordReason.SPAN if spans else None)


def _folded_start(text: str) -> str:
    return fold(text[:_OPENING_CHARS]).replace("’", "'")


def _after_opening(text: str, folded: str) -> str:
    """Return `text` without the requests that it opens with, which later replies may repeat."""
    end = 0
    while asked := _opening().match(folded, end):
        end = asked.end()
    place = next((i for i in range(end) if len(fold(text[:i])) >= end), end)
    return text[place:].lstrip(" ,:;.-—，：、")
