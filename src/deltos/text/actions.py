"""What an agent did in a turn, condensed into a short text without a language model.

A host reduces each tool call to an `Action`. `condense` writes a turn's actions as one line for
each `Step`, and `steps_in` reads such a text back:

    Failed: sh seed.sh → Error: E4012 tenant missing → Worked: sh seed.sh --force-tenant=acme
    Worked: pytest -q
    Changed: app/orders.py, tests/test_orders.py
"""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import NamedTuple, Self

from .folding import storable
from .patterns import lazy_pattern
from .quoting import shorten, visible
from .secrets import MASK, remove_secrets
from .threats import threat

MAX_BYTES = 4000
_MAX_COMMAND, _MAX_ERROR, _MAX_PATH = 300, 200, 120
_MAX_FILES, _MAX_REMEDIES = 12, 3
#: How many actions after a failure its success is looked for.
_CURE_DISTANCE = 40
#: How much of a command, and of each end of its output, is read.
_READ_CHARS = 20_000
_ARROW = " → "


@dataclass(frozen=True, slots=True, kw_only=True)
class Action:
    """One tool call: a command with its outcome, or a changed file.

    Make one with `ran` or `changed`. They keep no output and no secret, so it may go to disk.
    """

    command: str = ""
    #: `None` if the host cannot tell.
    succeeded: bool | None = None
    #: The line of a failed command's output that says most about the cause.
    error: str = ""
    file: str = ""

    @classmethod
    def ran(cls, command: str, output: str = "", exit_code: int | None = None) -> Self:
        """Describe a shell command. Where the exit code does not tell, the output may."""
        command = _without_here_documents(storable(command[:_READ_CHARS]))
        command = _ECHO.sub(lambda echo: f"{echo[1]} … {echo[2]}" if echo[2] else echo[0], command)
        parts = _parts(command)
        if not any(map(_purpose, parts)):
            # What `cat` or `echo` writes into a file is that file's content.
            written = next((part.target for part in parts if part.target), "")
            return cls() if exit_code else cls.changed(written)
        if any(part.is_about_memory for part in parts):
            return cls()
        succeeded, error = None if exit_code is None else exit_code == 0, ""
        if exit_code in _INTERRUPTED:
            succeeded = None
        elif exit_code:
            error = telling_line(output)
        elif exit_code is None or parts[-1].hides_failure:
            error = telling_line(output, only_certain=True)
            succeeded = False if error else succeeded
        command = _PASSWORD_OPTION.sub(rf"\1 {MASK}", command)
        return cls(command=_field(command, _MAX_COMMAND), succeeded=succeeded, error=error)

    @classmethod
    def changed(cls, path: str, directory: str | None = None) -> Self:
        """Describe a file that was written, by its path from `directory` if it lies there."""
        if directory and PurePath(path).is_relative_to(directory):
            path = str(PurePath(path).relative_to(directory))
        return cls(file=_field(path[:_READ_CHARS], _MAX_PATH))


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """One line of a record: a failure with what followed it, a command, or the changed files."""

    failed: str = ""
    error: str = ""
    changed: str = ""
    #: What ran between the failure and the success; or alone, a command of unknown outcome.
    ran: str = ""
    worked: str = ""

    @property
    def is_cure(self) -> bool:
        """Whether a failure ended in success after something was done about it."""
        is_different = self.worked != self.failed or self.changed or self.ran
        return bool(self.failed and self.worked and is_different)

    def __str__(self) -> str:
        fields = ((name, getattr(self, name)) for name in _FIELDS)
        return _ARROW.join(f"{name.capitalize()}: {value}" for name, value in fields if value)


_FIELDS = ("failed", "error", "changed", "ran", "worked")


def condense(actions: Iterable[Action]) -> str:
    """Return the record of a turn's actions, in at most `MAX_BYTES`. It may be empty.

    If they do not all fit, cures are kept first, then the changed files, then the latest.
    """
    done = [action for action in actions if action.command or action.file]
    steps = list(dict.fromkeys(reversed(_paired(done))))
    if files := _listed([action.file for action in done], _MAX_FILES):
        steps.insert(0, Step(changed=files))
    kept, room = set(), MAX_BYTES
    for step in sorted(steps, key=lambda step: not step.is_cure):
        if (size := len(str(step).encode()) + 1) <= room:
            kept.add(step)
            room -= size
    return "\n".join(str(step) for step in reversed(steps) if step in kept)


def steps_in(text: str) -> list[Step]:
    """Return the steps of a text that `condense` wrote, one for each of its lines."""
    found = []
    for line in text.split("\n"):
        pairs = (field.partition(": ") for field in line.split(_ARROW))
        given = {label.lower(): value for label, _, value in pairs}
        found.append(Step(**{name: given.get(name, "") for name in _FIELDS}))
    return found


def cured_later(failure: Step, later: Iterable[Step]) -> Step | None:
    """Return `failure` with its success, if that is among the steps of the turns after it."""
    between: list[Action] = []
    for step in later:
        if step.worked and is_same_job(failure.failed, step.worked):
            success = Action(command=step.worked, succeeded=True)
            own = [Action(command=step.ran, succeeded=True), Action(file=step.changed)]
            return _cure(failure, [*between, *own], success)
        between += [Action(command=step.worked, succeeded=True), Action(file=step.changed)]
    return None


def _paired(done: Sequence[Action]) -> list[Step]:
    steps, cures = [], set()
    for place, action in enumerate(done):
        if action.succeeded is False:
            step = Step(failed=action.command, error=action.error)
            for end in range(place + 1, min(len(done), place + 1 + _CURE_DISTANCE)):
                if done[end].succeeded and is_same_job(action.command, done[end].command):
                    step = _cure(step, done[place + 1 : end], done[end])
                    cures.add(done[end].command)
                    break
            steps.append(step)
        elif action.command and action.command not in cures:
            command = action.command
            steps.append(Step(worked=command) if action.succeeded else Step(ran=command))
    # Of several tries that met the same error, the first has all that was done about it.
    first: dict[object, Step] = {}
    for step in steps:
        first.setdefault((step.error, step.worked) if step.error and step.worked else step, step)
    return [step for step in steps if step in first.values()]


def _cure(failure: Step, between: Sequence[Action], success: Action) -> Step:
    commands = [each.command for each in between if each.succeeded is not False]
    return replace(
        failure,
        changed=_listed([each.file for each in between], _MAX_REMEDIES),
        ran="; ".join(list(dict.fromkeys(filter(None, commands)))[-_MAX_REMEDIES:]),
        worked=success.command,
    )


def _listed(paths: Iterable[str], limit: int) -> str:
    distinct = list(dict.fromkeys(filter(None, paths)))
    more = f" and {len(distinct) - limit} more" if len(distinct) > limit else ""
    return ", ".join(distinct[:limit]) + more


def _field(text: str, limit: int) -> str:
    """Return `text` on one line. Secrets go before the cut, which could leave half of one."""
    lines = remove_secrets(visible(storable(text))).replace("\\\n", " ").splitlines()
    joined = "; ".join(" ".join(line.split()) for line in lines if line.strip())
    return shorten(re.sub(r"(&&|\||;); ", r"\1 ", joined).replace("→", "->"), limit)


# Commands

#: The exit codes of a command that was stopped with Ctrl-C or killed, which says nothing of it.
_INTERRUPTED = (130, 143)
_HERE_DOCUMENT = lazy_pattern(
    r"(?<!<)(<<-?[ \t]*\\?(['\"]?)([A-Za-z_]\w*)\2[^\n]*).*?(?:^[ \t]*\3[ \t]*$|\Z)",
    re.DOTALL | re.MULTILINE,
)
#: The words that `echo` sends into a file or a program: a file's content, or a password.
_ECHO = lazy_pattern(
    r"""\b(echo|printf) (?:"(?:\\.|[^"\\])*+"|'[^']*+'|[^"'|>;&\n])++(>|\|(?!\|))?"""
)
#: Short options that take a password only in these programs.
_PASSWORD_OPTION = lazy_pattern(
    r"(\b(?:login|mongo\w{0,7})\b[^\n;&|]{0,200}? -p|\bredis-cli\b[^\n;&|]{0,200}? -a) +"
    r"""(?:"[^"]*"|'[^']*'|[^\s$]\S*)"""
)
#: Programs that only look around, or whose words are the content of a file.
_NOISE = frozenset(
    """: [ [[ ag awk base64 basename bat cat cd clear cmp column command cut date df diff dir
    dirname done du echo egrep esac exit false fd fi file find for free grep head history hostname
    id jq less ll locate ls lsof man mkdir more nl od pgrep popd printenv printf ps pushd pwd read
    readlink realpath rg sed set sleep sort stat strings tail tee test top touch tr tree true type
    uname uniq uptime wait wc whereis which whoami xxd""".split()
)
_GIT_NOISE = frozenset(
    "add blame branch diff grep log ls-files reflog remote rev-parse shortlog show status".split()
)
_INTERPRETER = lazy_pattern(r"(?:python|pypy|node|ruby|perl|php|(?:ba|z|da)?sh)[\d.]*(?:\.exe)?")
#: Words that start the program named after them.
_LAUNCHERS = frozenset(
    "! { bunx do else env exec if nice nohup npx sudo then time timeout uvx while xargs".split()
)
_RUNNERS = frozenset("bundle conda hatch pdm pipenv pipx pnpm poetry uv".split())
_EQUIVALENT = {"pip3": "pip", "yarn": "npm", "pnpm": "npm", "bun": "npm", "podman": "docker"}
_LAUNCHER_ARGUMENT = lazy_pattern(r"\w+=.*|-.*|\d+[smh]?", re.DOTALL)
_LETTERS = lazy_pattern(r"[^\W\d_]+")


class _Part(NamedTuple):
    """One simple command of a command line."""

    words: tuple[str, ...]
    #: The file that its output is sent to, if any.
    target: str
    #: Its exit code stands in for that of the command before it, as in `pytest | tail`.
    hides_failure: bool

    @property
    def is_about_memory(self) -> bool:
        """Whether it runs Deltos, whose arguments may be the very words to forget."""
        words = _unlaunched(self.words)
        return bool(words) and (
            PurePath(words[0]).name == "deltos"
            or (words[0] == "hermes" and not {"deltos", "memory"}.isdisjoint(words[1:4]))
        )


class _Purpose(NamedTuple):
    """What a simple command is for, whatever launches it and whichever options it has."""

    program: str
    #: The words of its subcommand and of the paths that it names, and those of all its arguments.
    operands: frozenset[str]
    arguments: frozenset[str]


def is_same_job(failed: str, other: str) -> bool:
    """Say whether `other` tries what `failed` did, as `uv run pytest -x` tries `pytest`."""
    wanted = [job for part in _parts(failed) if (job := _purpose(part))][-1:]
    return any(
        job.program == each.program and each.operands <= job.arguments
        for each in wanted
        for job in filter(None, map(_purpose, _parts(other)))
    )


def _without_here_documents(command: str) -> str:
    return _HERE_DOCUMENT.sub(r"\1", command) if "<<" in command else command


def _parts(command: str) -> list[_Part]:
    lexer = shlex.shlex(command.replace("\\\n", " "), posix=True, punctuation_chars=";&|()<>\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        tokens = list(lexer)
    except ValueError:  # An unclosed quotation, or another shell's syntax.
        tokens = command.split()
    words: list[str] = []
    parts, target, joined_by = [], "", "&&"
    remaining = iter([*tokens, ";"])
    for token in remaining:
        if token and not token.strip(";&|()\n"):
            if words and not words[0].startswith("#"):
                part = _Part(tuple(words), target, hides_failure=False)
                parts.append(
                    part._replace(hides_failure="&&" not in joined_by and not _purpose(part))
                )
            words, target, joined_by = [], "", token
        elif token and not token.strip("<>&|"):
            path = next(remaining) if token[-1] != "|" else ""
            if words and words[-1] in ("1", "2"):
                words.pop()
            elif token in (">", ">>") and not path.startswith("/dev/"):
                target = path
        else:
            words.append(token)
    return parts


def _unlaunched(command: Sequence[str]) -> Sequence[str]:
    """Return a simple command from its real program on, or nothing for a throwaway script."""
    place = 0
    while place < len(command):
        word, following = command[place], "".join(command[place + 1 : place + 2])
        program = PurePath(word).name
        if _INTERPRETER.fullmatch(program):
            if program.endswith("sh") and following in ("-c", "-lc"):
                inner = _parts("".join(command[place + 2 : place + 3]))
                wanted = (
                    part for part in reversed(inner) if _purpose(part) or part.is_about_memory
                )
                return next((_unlaunched(part.words) for part in wanted), ())
            if following in ("-", "-c", "-e", "-V"):
                return ()
        elif program in _RUNNERS and following in ("run", "exec"):
            place += 1
        elif not (
            program in _LAUNCHERS
            or (program, following) == ("uv", "pip")
            or _LAUNCHER_ARGUMENT.fullmatch(word)
        ):
            break
        place += 1
    return command[place:]


def _purpose(part: _Part) -> _Purpose | None:
    """Return what a simple command does, or `None` if that is not worth remembering."""
    if not (words := _unlaunched(part.words)):
        return None
    program, arguments = PurePath(words[0]).name, words[1:]
    if program == "docker-compose":
        program, arguments = "docker", ["compose", *arguments]
    operands = [
        word
        for before, word in zip(["", *arguments], arguments, strict=False)
        if not word.startswith("-") and (not before.startswith("-") or "/" in word or "." in word)
    ]
    is_script = "/" in words[0] and "bin/" not in words[0]
    if (
        (program in _NOISE and not is_script)
        or (program == "git" and not _GIT_NOISE.isdisjoint(operands[:2]))
        or not {"--help", "--version"}.isdisjoint(arguments)
    ):
        return None
    return _Purpose(
        _EQUIVALENT.get(program, program),
        frozenset(_LETTERS.findall(" ".join(operands))) - {"run"},
        frozenset(_LETTERS.findall(" ".join(arguments))),
    )


# Errors

_ESCAPE = lazy_pattern(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\))")
#: Lines that only say that something failed, or where to read more.
_SUMMARY = lazy_pattern(
    r"^(?:Traceback \(|make(?:\[\d+\])?: \*\*\* \[|(?:raise|except|throw|at|File) )"
    r"|^\W*(?:\d+ \w+,? ?)+(?:in [\d.]+s.*)?\W*$"
    r"|^\W*(?i:failures|errors|fail|failed)\W*$"
    r"|(?i:complete log|for more information|exit (?:code|status):? \d+\W*$|aborting due to"
    r"|could not compile|^\W*(?:warn(?:ing)?|hint|note|help)\b|^npm (?:error|err!) code )"
)
#: The forms of an error's line, the most telling first.
_EXCEPTION = lazy_pattern(
    r"^(?:E +)?(?:[\w.]*\.)?(?:[A-Z]\w*(?:Error|Exception)|\w+\.[A-Z]\w+): \S"
)
_DIAGNOSTIC = lazy_pattern(
    r"(?i:(?:^|: |\] )(?:error|fatal|panic)(?:\[\w+\]| [A-Z]*\d+)?[: ] *\S)|^npm (?:error|ERR!) "
    r"|^(?:FAILED|FAIL|--- FAIL:) \S|: (?:command )?not found$|^[A-Z]{1,4}\d{3,5}\b"
)
_COMPLAINT = lazy_pattern(
    r"(?i)\b(?:error|fail\w*|fatal|denied|refused|rejected|cannot|can't|could ?n[o']t|unable"
    r"|missing|invalid|unknown|no such|not found|timed out|no rule|conflict|fehler|erreur)\b"
    r"|错误|失败|ошибка"
)
#: Folders, hashes and numbers.
_VOLATILE = lazy_pattern(r"(?<![\w.~-])[\w.~-]*+[/\\]|\b(?=[a-f]*\d)[0-9a-f]{7,}\b|\b\d[\w.]*")


def telling_line(output: str, *, only_certain: bool = False) -> str:
    """Return the line of a failed command's output that names the cause, or else its last line.

    With `only_certain`, return only a line that proves a failure by itself.
    """
    if len(output) > 2 * _READ_CHARS:  # Only whole lines are read, so that no secret is cut in two.
        head, tail = output[:_READ_CHARS], output[-_READ_CHARS:]
        output = head.rpartition("\n")[0] + "\n" + tail.partition("\n")[2]
    plain = remove_secrets(_ESCAPE.sub("", storable(output)))
    stripped = (line.strip()[: 3 * _MAX_ERROR] for line in plain.splitlines())
    lines = [line for line in stripped if _LETTERS.search(line) and not _SUMMARY.search(line)]
    # An interpreter prints the cause last, and a compiler first.
    found = next(filter(_EXCEPTION.search, reversed(lines)), "")
    found = found or next(filter(_DIAGNOSTIC.search, lines), "")
    if not (found or only_certain):
        found = next(filter(_COMPLAINT.search, reversed(lines)), lines[-1] if lines else "")
    found = re.sub(r"^E {2,}", "", found).removeprefix("Error: ")  # A step adds that label.
    return "" if threat(found) else _field(found, _MAX_ERROR)


def signature(error: str) -> frozenset[str]:
    """Return an error's words, without the numbers and folders that differ between two runs."""
    return frozenset(re.findall(r"\w+", _VOLATILE.sub(" ", error[:_READ_CHARS].lower())))
