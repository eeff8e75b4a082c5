"""What the core may ask of the program that a store belongs to."""

from collections.abc import Sequence

from ..model.records import Record
from ..model.results import Concern, Finding
from ..model.settings import Settings
from ..store.gate import Gate
from .settings_file import SettingsForm


class Host:
    """The host of a stand-alone store, which has no files or rules. Real hosts subclass it."""

    #: Where the host's own settings screen saves its values, if it has one.
    settings_form: SettingsForm | None = None

    @property
    def profile(self) -> str:
        """The name of the host's profile, which is also the default name for sync."""
        return "default"

    def timezone(self) -> str | None:
        """Return the name of the time zone that the user gave the host, valid or not."""
        return None

    def requires_approval(self) -> bool:
        """Say whether the host's own settings hold a model's writes for the owner."""
        return False

    def can_embed(self) -> bool:
        """Say whether the host runs in another Python, and has the `semantic` extra there."""
        return False

    def is_agent_shell(self) -> bool:
        """Say whether an agent started this process, so that it must not decide for the owner."""
        return False

    def account_handle(self, typed: str) -> str:
        """Return the handle under which the host files the account that an operator typed."""
        return typed

    def findings(self, gate: Gate, settings: Settings) -> dict[str, Finding]:
        """Run the host's checks for `status`, and return their outcomes by name."""
        return {}

    def slow_checks(self) -> list[Concern]:
        """Run the host's further checks for `doctor`."""
        return []

    def wrongly_undone(self, gate: Gate) -> list[Sequence[Record]]:
        """Return the messages of each turn that is marked undone though the host still has it."""
        return []

    def other_copies(self, gate: Gate, forgotten: Sequence[Record]) -> list[str]:
        """Tell the user where these records may live on outside Deltos, and what to do."""
        if any(record.session or record.source_id for record in forgotten):
            return ["The program that it came from may keep a copy. Remove it there too."]
        return []
