"""Every error that Deltos raises.

DeltosError
├── InvalidInput            the request itself is wrong
│   ├── BadSettings, BadBackup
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
    """The message says what failed and what to do; `code` is stable, for programs."""

    code = "error"


class InvalidInput(DeltosError):
    code = "invalid_input"


class BadSettings(InvalidInput):
    code = "bad_settings"


class BadBackup(InvalidInput):
    code = "bad_backup"


class ScopeMismatch(InvalidInput):
    code = "scope_mismatch"


class DependencyCycle(InvalidInput):
    code = "self_dependency"


class AudienceTooWide(InvalidInput):
    code = "audience_too_wide"


class NotFound(DeltosError):
    code = "not_found"


class UnknownRef(NotFound):
    code = "unknown_ref"


class UnknownPeer(NotFound):
    code = "unknown_peer"


class UnknownSession(NotFound):
    code = "unknown_session"


class Forbidden(DeltosError):
    code = "forbidden"


class Conflict(DeltosError):
    code = "conflict"


class VersionConflict(Conflict):
    code = "version_conflict"


class KindConflict(Conflict):
    code = "kind_conflict"


class AliasConflict(Conflict):
    code = "alias_conflict"


class EventConflict(Conflict):
    code = "event_id_conflict"


class StaleEpoch(Conflict):
    code = "stale_epoch"


class SourceRevoked(Conflict):
    code = "source_revoked"


class StaleParent(Conflict):
    code = "version_not_current"


class MissingExtra(DeltosError):
    code = "missing_extra"

    def __init__(self, extra: str, purpose: str) -> None:
        super().__init__(
            f"{purpose} needs the '{extra}' extra. In the Deltos checkout, run: "
            f'pip install ".[{extra}]"'
        )


class RemoteFailure(DeltosError):
    code = "remote_failure"


class Unavailable(DeltosError):
    code = "unavailable"


class NotAStore(Unavailable):
    code = "not_a_store"


class NewerStore(Unavailable):
    code = "newer_store"


class StoreDamaged(Unavailable):
    code = "store_damaged"


class StoreBusy(Unavailable):
    code = "store_busy"


class Quarantined(Unavailable):
    code = "quarantined"


class LedgerTampered(Unavailable):
    code = "ledger_tampered"


class AuthorityMismatch(Unavailable):
    code = "anchor_mismatch"


class ModelUnavailable(Unavailable):
    code = "model_unavailable"
