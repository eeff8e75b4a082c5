"""The user's own model, reached through Hermes."""

from collections.abc import Sequence
from contextlib import suppress

from ...features.curation.language_model import ChatMessage, LanguageModel
from ...model.errors import ModelUnavailable
from .home import Home

_SECONDS = 180.0
#: The block under `auxiliary` in Hermes's config.yaml that names a model for maintenance.
AUXILIARY_TASK = "deltos"


def users_model(keys_of: Home | None = None, *, auxiliary: bool = False) -> LanguageModel:
    """Return a function that sends messages to the model that Hermes is set up with.

    Hermes is imported at the first call, so a run with nothing to do needs none. Outside a
    running Hermes, name the home whose .env holds the provider's key. With `auxiliary`, the
    cheaper model that the user chose for Deltos is used, if there is one.
    """

    def complete(messages: Sequence[ChatMessage]) -> str:
        try:
            from agent.plugin_llm import PluginLlm
        except ImportError as error:
            raise ModelUnavailable(
                "only Hermes can reach your model: put `hermes` before this command"
            ) from error
        if keys_of:
            _load_keys(keys_of)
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


def _load_keys(home: Home) -> None:
    """Load the home's .env, since Hermes's cron strips secrets from a script's environment."""
    with suppress(ImportError):
        from hermes_cli.env_loader import load_hermes_dotenv

        load_hermes_dotenv(hermes_home=home.root)
