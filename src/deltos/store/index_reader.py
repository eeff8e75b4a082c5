"""The part of the index that one search may draw on."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from ..model.people import Audience
from ..model.records import Kind
from ..model.refs import DEFAULT_WORKSPACE
from ..model.time import to_micros
from .gate import Gate
from .index import space_term
from .rows import LIST, as_list


@dataclass(frozen=True, slots=True, kw_only=True)
class Filters:
    """Narrowing that the caller asks for. It applies before any list is cut."""

    workspace: str = DEFAULT_WORKSPACE
    kinds: Collection[Kind] = ()
    #: Messages by this person, and anything else about them.
    person: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    #: History must come from sessions whose column (`id`, `directory`, `repository`) is this.
    project: tuple[str, str] | None = None
    #: A session, and the id after which its messages are still in the model's prompt.
    in_prompt: tuple[str, int] | None = None


NO_FILTERS = Filters()

_PROJECT = {
    column: f"""(e.kind NOT IN ('message', 'summary')
                 OR EXISTS (SELECT 1 FROM sessions s WHERE s.id = e.session AND s.{column} = ?))"""
    for column in ("id", "directory", "repository")
}


class Scope:
    """The viewer's spaces, and the filters as SQL on `entries e`."""

    def __init__(self, gate: Gate, filters: Filters) -> None:
        self.db = gate._db
        self.filters = filters
        spaces = self._spaces(gate)
        self.spaces = [space for space, _, _ in spaces]
        self.entries: int = sum(entries for _, entries, _ in spaces)
        self.mean_length = max(1.0, sum(length for _, _, length in spaces) / max(1, self.entries))
        #: Term statistics are kept for the whole store, so this is what they are out of.
        self.corpus: int = self.db.execute("SELECT total(entries) FROM spaces").fetchone()[0]
        self.is_everything = self.entries == self.corpus
        narrowing = self._narrowing(gate)
        self.is_narrowed = bool(narrowing)
        conditions: dict[str, object] = {f"+e.space IN {LIST}": as_list(self.spaces), **narrowing}
        self.where = " AND ".join(conditions)
        self.values = list(conditions.values())
        if filters.in_prompt:
            self.where += " AND NOT (e.session IS ? AND e.id > ? AND e.kind = 'message')"
            self.values += filters.in_prompt

    def match(self, expression: str) -> str:
        """An FTS5 expression, confined to the viewer's spaces."""
        if self.is_everything:
            return expression
        return f"({expression}) AND {any_of([space_term(space) for space in self.spaces])}"

    def _spaces(self, gate: Gate) -> list[tuple[int, int, int]]:
        workspace = self.filters.workspace
        if gate.viewer.workspace not in (None, workspace):
            return []
        query = "SELECT id, entries, length FROM spaces WHERE workspace = ? AND entries > 0"
        if gate.audiences is None:
            return self.db.execute(query, (workspace,)).fetchall()
        audiences: Collection[Audience] = gate.audiences
        return self.db.execute(
            f"{query} AND audience IN {LIST}", (workspace, as_list(audiences))
        ).fetchall()

    def _narrowing(self, gate: Gate) -> dict[str, object]:
        f = self.filters
        conditions: dict[str, object] = {}
        if f.kinds:
            conditions[f"e.kind IN {LIST}"] = as_list(f.kinds)
        if f.person:
            conditions[f"e.who IN {LIST}"] = as_list(gate.people.handles(f.person))
        if f.since:
            conditions["e.at >= ?"] = to_micros(f.since)
        if f.until:
            conditions["e.at < ?"] = to_micros(f.until)
        if f.project:
            conditions[_PROJECT[f.project[0]]] = f.project[1]
        return conditions


def any_of(terms: Collection[str]) -> str:
    """Terms never hold a quotation mark, so quoting makes any of them plain text to FTS5."""
    return "(" + " OR ".join(f'"{term}"' for term in terms) + ")"
