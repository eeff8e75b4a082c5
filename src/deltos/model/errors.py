"""Every error that Deltos raises.

DeltosError
├── InvalidInput            the request itself is wrong
│   ├── BadSettings, BadBackup, AmbiguousDescription
│   └── ScopeMismatch, DependencyCycle, AudienceTooWide
├── NotFound                nothing of that name that this viewer may see
│   └── UnknownRef, UnknownPeer, UnknownSession
├── Forbidden               the viewer may not do this
├── Conflict                the store has moved on
│   ├── VersionConflict, KindConflict, AliasConflict, EventConflict, StaleEpoch
│   └── SourceRevoked, StaleParent
├── MissingExtra            an optional package is needed
├── RemoteFailure           a remote could not be used; local memory is unaffected
└── Unavailable             nothing can be said about the contents
    ├── NotAStore, NewerStore, StoreDamaged, StoreBusy, Quarantined
    └── LedgerTampered, AuthorityMismatch, ModelUnavailable
"""


class DeltosError(Exception):
    """The base of every error. Its message says what to do; `code` is stable, for programs."""

    code = "error"


class InvalidInput(DeltosError):
    """The request itself is wrong, whatever the store holds."""

    code = "invalid_input"


class BadSettings(InvalidInput):
    """A setting is unknown or invalid, or config.json cannot be read."""

    code = "bad_settings"


class BadBackup(InvalidInput):
    """A file cannot be used as a backup."""

    code = "bad_backup"


class AmbiguousDescription(InvalidInput):
    """A description of what to forget matches different things. The message lists them."""

    code = "ambiguous_description"


class ScopeMismatch(InvalidInput):
    """A parent is in another workspace than the record that names it."""

    code = "scope_mismatch"


class DependencyCycle(InvalidInput):
    """A record would be derived from itself."""

    code = "self_dependency"


class AudienceTooWide(InvalidInput):
    """A derived record would reach more people than its parents do."""

    code = "audience_too_wide"


class NotFound(DeltosError):
    """Nothing of that name exists that this viewer may see."""

    code = "not_found"


class UnknownRef(NotFound):
    """No record that the viewer may see has this ref."""

    code = "unknown_ref"


class UnknownPeer(NotFound):
    """No peer that the viewer may know of has this id or alias."""

    code = "unknown_peer"


class UnknownSession(NotFound):
    """No session that the viewer may see has this id."""

    code = "unknown_session"


class Forbidden(DeltosError):
    """The viewer may not do this."""

    code = "forbidden"


class Conflict(DeltosError):
    """The request disagrees with what the store holds now."""

    code = "conflict"


class VersionConflict(Conflict):
    """The record's current version is not the one that the caller expected."""

    code = "version_conflict"


class KindConflict(Conflict):
    """A new version would change the kind of its record."""

    code = "kind_conflict"


class AliasConflict(Conflict):
    """A name is taken or would form a loop, or one parent is named in two ways."""

    code = "alias_conflict"


class EventConflict(Conflict):
    """An event id was used before, for another withdrawal."""

    code = "event_id_conflict"


class StaleEpoch(Conflict):
    """Something was taken back since the epoch that the caller named."""

    code = "stale_epoch"


class SourceRevoked(Conflict):
    """The record, or one that it would be derived from, was forgotten."""

    code = "source_revoked"


class StaleParent(Conflict):
    """A parent is no longer served, so nothing can be derived from it."""

    code = "version_not_current"


class MissingExtra(DeltosError):
    """An optional package is needed. The message says how to install it."""

    code = "missing_extra"

    def __init__(self, extra: str, purpose: str) -> None:
        super().__init__(
            f"{purpose} needs the '{extra}' extra. In the Deltos checkout, with a Python that "
            f'Hermes does not manage, run: pip install ".[{extra}]"'
            + (". For Hermes itself, run: deltos setup" if extra == "semantic" else "")
        )


class RemoteFailure(DeltosError):
    """A remote could not be used. Local memory is unaffected."""

    code = "remote_failure"


class Unavailable(DeltosError):
    """Memory cannot be used now, so nothing can be said about its contents."""

    code = "unavailable"


class NotAStore(Unavailable):
    """The file is not a Deltos store."""

    code = "not_a_store"


class NewerStore(Unavailable):
    """The store has a format that only a later release can read."""

    code = "newer_store"


class StoreDamaged(Unavailable):
    """SQLite reports that the store's file is corrupt."""

    code = "store_damaged"


class StoreBusy(Unavailable):
    """Another writer held the store's lock for longer than the timeout."""

    code = "store_busy"


class Quarantined(Unavailable):
    """The file is a backup, which must be restored before it is used as a store."""

    code = "quarantined"


class LedgerTampered(Unavailable):
    """A ledger file was altered or is another store's, so its hash chain does not hold."""

    code = "ledger_tampered"


class AuthorityMismatch(Unavailable):
    """The ledger files share a path, or in strict mode are missing, differ or are too old."""

    code = "anchor_mismatch"


class ModelUnavailable(Unavailable):
    """The embedding model or the language model cannot be used."""

    code = "model_unavailable"
