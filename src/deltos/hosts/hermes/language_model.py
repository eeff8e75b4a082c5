"""The user's own model, reached through Hermes."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from ...features.curation.language_model import ChatMessage, LanguageModel
from ...model.errors import ModelUnavailable

_SECONDS = 180.0
#: The block under `auxiliary` in Hermes's config.yaml that names a model for maintenance.
AUXILIARY_TASK = "deltos"


def users_model(*, starts_hermes: bool = False, auxiliary: bool = False) -> LanguageModel:
    """Return a function that sends messages to the model that Hermes is set up with.

    Hermes is imported at the first call, so a run with nothing to do needs none. Outside a
    running Hermes, pass `starts_hermes`, so that it loads the provider's key. With `auxiliary`, the
    cheaper model that the user chose for Deltos is used, if there is one.
    """

    def complete(messages: Sequence[ChatMessage]) -> str:
        try:
            from agent.plugin_llm import PluginLlm
        except ImportError as error:
            raise ModelUnavailable(
                "only Hermes can reach your model: put `hermes` before this command"
            ) from error
        if starts_hermes:
            _start_hermes()
        try:
            if auxiliary and _has_auxiliary_model():
                return _complete_auxiliary(messages)
            reply = PluginLlm(plugin_id="deltos").complete(list(messages), timeout=_SECONDS)
        except Exception as error:  # Each provider raises its own, and some quote the request.
            status = getattr(error, "status_code", None)
            cause = f"HTTP {status}" if status else type(error).__name__
            raise ModelUnavailable(
                f"the model did not answer ({cause}); `hermes doctor` checks its set-up"
            ) from error
        return str(reply.text or "")

    return complete


def _has_auxiliary_model() -> bool:
    from hermes_cli.config import load_config

    tasks = load_config().get("auxiliary")
    chosen = tasks.get(AUXILIARY_TASK) if isinstance(tasks, dict) else None
    return isinstance(chosen, dict) and any(
        chosen.get(key) not in (None, "", "auto") for key in ("provider", "model", "base_url")
    )


def _complete_auxiliary(messages: Sequence[ChatMessage]) -> str:
    """Call Hermes's auxiliary client, since `PluginLlm` takes no task in Hermes 0.19."""
    from agent.auxiliary_client import call_llm

    reply = call_llm(task=AUXILIARY_TASK, messages=list(messages), timeout=_SECONDS)
    return str(reply.choices[0].message.content or "")


def _start_hermes() -> None:
    """Have Hermes load its own credentials, which its cron strips from a script's environment.

    It does so when its module `cli` is imported, as on every start of `hermes`.
    """
    if "hermes_cli.main" in sys.modules:
        return
    ours, theirs = find_spec("cli"), find_spec("hermes_constants")
    origins = {
        Path(spec.origin).parent if spec and spec.origin else None for spec in (ours, theirs)
    }
    if len(origins) == 1:  # The working directory may have a cli.py too.
        with suppress(ImportError):
            import_module("cli")
