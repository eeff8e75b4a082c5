"""The store, its authority and its search."""

from ...capture import spool
from ...model.release import VERSION
from ...recall.meaning import models
from ...recall.meaning.semantic import backlog, is_installed
from ...store import meta
from ...store.migrations import FORMAT
from ..base import RequestContext
from ..safekeeping import locations
from . import Concern, Finding, check


@check("store")
def store_file(ctx: RequestContext) -> Finding:
    with ctx.read() as gate:
        db = gate.db
        journal_mode = db.execute("PRAGMA journal_mode").fetchone()[0]
    concerns = []
    if journal_mode != "wal":
        concerns.append(
            Concern(
                "The file system refuses WAL, so readers and writers wait for each other. "
                "Keep the store on a local disk."
            )
        )
    if waiting := spool.spooled_turns(ctx.store.path):
        concerns.append(
            Concern(
                f"{len(waiting)} turns wait beside the store; the next turn stores them.",
                "deltos doctor --fix",
            )
        )
    size = ctx.store.path.stat().st_size
    facts = {"release": VERSION, "format": FORMAT, "bytes": size, "journal_mode": journal_mode}
    return Finding(facts, concerns)


@check("counts")
def counts(ctx: RequestContext) -> Finding:
    with ctx.read() as gate:
        db = gate.db
        by_state = db.execute(
            """SELECT kind, status, count(*) FROM versions
               WHERE kind <> 'message' AND standing = 0 AND text <> '' GROUP BY 1, 2"""
        ).fetchall()
        indexed, others, sessions, forgotten = db.execute(
            """SELECT (SELECT total(entries) FROM spaces),
                      (SELECT count(*) FROM versions v JOIN entries USING (id)
                       WHERE v.kind <> 'message' AND standing = 0),
                      (SELECT count(*) FROM sessions), (SELECT count(*) FROM tombstones)"""
        ).fetchone()
        peers = len(gate.people.peers())

    def count(status: str, *kinds: str) -> int:
        return sum(
            n for kind, state, n in by_state if state == status and (not kinds or kind in kinds)
        )

    conversational = count("active", "fact", "card", "summary")
    return Finding(
        {
            "peers": peers,
            "sessions": sessions,
            "messages": int(indexed) - others,
            "facts": count("active", "fact"),
            "card_lines": count("active", "card"),
            "summaries": count("active", "summary"),
            "typed_records": count("active") - conversational,
            "candidates": count("candidate"),
            "pending": count("pending"),
            "forgotten": forgotten,
        }
    )


@check("authority")
def authority(ctx: RequestContext) -> Finding:
    where = locations(ctx.store)
    concerns = []
    if ctx.store.erasure_pending():
        concerns.append(
            Concern("An erasure is pending: another program is reading the store.", "deltos verify")
        )
    with ctx.read() as gate:
        if warning := meta.get(gate.db, "authority_warning"):
            concerns.append(
                Concern(f"{warning[0].upper()}{warning[1:]}.", "deltos recover --apply")
            )
    facts = {
        "ledger": where.ledger,
        "witness": where.witness,
        "strict": where.strict,
        "epoch": where.epoch,
    }
    return Finding(facts, concerns)


@check("semantic")
def semantic(ctx: RequestContext) -> Finding:
    """Found out without loading the model."""
    settings = ctx.settings
    with ctx.read() as gate:
        waiting, used = backlog(gate.db), meta.get(gate.db, "embedder")
    if settings.semantic == "off":
        return Finding({"on": False, "reason": "the setting `semantic` is off"})
    if not is_installed(settings):
        reason = "the 'semantic' extra is not installed"
        expected = used is not None or settings.semantic == "on"
        concern = Concern(f"Search by meaning is off: {reason}.", "deltos install --semantic")
        return Finding({"on": False, "reason": reason}, [concern] if expected else [])
    if not (settings.embedding_url or models.is_present(settings.embedding_model)):
        reason = f"the model {settings.embedding_model} has not been fetched"
        return Finding(
            {"on": False, "reason": reason},
            [Concern(f"Search by meaning is off: {reason}.", "deltos index")],
        )
    concerns = []
    if used and not used.startswith(settings.embedding_model):
        concerns.append(
            Concern("The model has changed, so the vectors are being rebuilt.", "deltos index")
        )
    elif waiting > 100:
        concerns.append(Concern(f"{waiting:,} records are not embedded yet.", "deltos index"))
    return Finding({"on": True, "model": settings.embedding_model, "backlog": waiting}, concerns)
