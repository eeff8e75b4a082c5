"""Keeping the periods in the index in step with the user's time zone.

"Tomorrow" means another date in another zone. The store notes the zone that its index is dated
in, and every writer dates by that note, whatever its own zone. When the note changes, the older
entries are dated again in short transactions, the newest first.
"""

from datetime import UTC, datetime, tzinfo
from sqlite3 import Connection

from ..model.records import Record
from ..model.time import DAY, find_zone, to_micros
from ..text.dates import find_period
from . import meta, rows
from .gate import Gate
from .rows import LIST, as_list
from .state import StateWriter

_ZONE, _LAST_USED, _UNDATED_BELOW = "timezone", "timezone_used", "timezone_backlog"
#: A machine's zone replaces the noted one only when nobody has written in that for this long.
#: Otherwise a container in UTC and its host's terminal would undo each other's work for ever.
_LAPSE = 3 * DAY
_BATCH = 200
_DATED_CHARS = 2000


def index_zone(db: Connection) -> tzinfo:
    """Return the zone in which entries are dated."""
    return find_zone(meta.get(db, _ZONE) or "UTC") or UTC


def days_named(record: Record, zone: tzinfo) -> tuple[int, int] | tuple[None, None]:
    """Return the first and last day of the period that `record` names, as ordinals."""
    period = find_period(record.text[:_DATED_CHARS], record.at.astimezone(zone).date())
    return (period.first.toordinal(), period.last.toordinal()) if period else (None, None)


def note_use(db: Connection, zone: tzinfo, now: datetime) -> None:
    """Note that a writer lives in the index's zone, if it does. Once a day is enough."""
    is_due = to_micros(now) - int(meta.get(db, _LAST_USED) or 0) > DAY
    if is_due and str(zone) == (meta.get(db, _ZONE) or "UTC"):
        meta.put(db, _LAST_USED, str(to_micros(now)))


def should_adopt(gate: Gate, *, is_chosen: bool) -> bool:
    """Say whether the index should move to the gate's zone, which the user chose or did not."""
    if str(gate.zone) == (meta.get(gate._db, _ZONE) or "UTC"):
        return False
    return is_chosen or to_micros(gate.now) - int(meta.get(gate._db, _LAST_USED) or 0) > _LAPSE


def adopt(writer: StateWriter) -> None:
    """Date new entries in the writer's zone, and queue the others for `redate`."""
    db = writer._db
    meta.put(db, _ZONE, str(writer.gate.zone))
    meta.put(db, _LAST_USED, str(to_micros(writer.now)))
    meta.put(db, _UNDATED_BELOW, str(rows.newest_id(db) + 1))


def has_backlog(gate: Gate) -> bool:
    """Say whether some entries are still dated in an earlier zone."""
    return meta.get(gate._db, _UNDATED_BELOW) is not None


def redate(writer: StateWriter) -> bool:
    """Date the next batch of entries again, and say whether more are left."""
    db = writer._db
    batch = db.execute(
        "SELECT id, first_day FROM entries WHERE id < ? ORDER BY id DESC LIMIT ?",
        (int(meta.get(db, _UNDATED_BELOW) or 0), _BATCH),
    ).fetchall()
    dated = as_list(entry for entry, first_day in batch if first_day is not None)
    zone = index_zone(db)
    db.executemany(
        "UPDATE entries SET first_day = ?, last_day = ? WHERE id = ?",
        [(*days_named(r, zone), r.id) for r in rows.select(db, f"id IN {LIST}", dated)],
    )
    has_more = len(batch) == _BATCH
    meta.put(db, _UNDATED_BELOW, str(batch[-1][0]) if has_more else None)
    return has_more
