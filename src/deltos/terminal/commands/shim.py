"""`install-shim` and `sync-skills`, as hermes-local-memory has them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from ...hermes import shim, skills
from ...hermes.skills import Cleanup, Synced
from ...operations.base import BadParameter, Effect, RequestContext, operation
from ...runtime.hermes_config import memory_section
from ...runtime.home import Home
from .install import InHomeParams


class NamedParams(InHomeParams):
    name: Literal["deltos", "local_memory"] | None = Field(
        None, description="The provider's name; by default the one of these in config.yaml"
    )

    def provider(self, home: Home) -> str:
        in_use = memory_section(home).get("provider")
        return self.name or ("local_memory" if in_use == "local_memory" else "deltos")


class InstallShimParams(NamedParams):
    package_root: Path | None = Field(
        None, description="Load Deltos from this checkout, instead of copying it into the home"
    )
    keep_copied_skill: bool = Field(False, description="Keep a skill that sync-skills copied")
    force_remove_copied_skill: bool = Field(False, description="Remove it even if it is your own")


@dataclass(frozen=True, slots=True)
class Shimmed:
    shim: Path
    plugin_skill: dict[str, str]
    copied_skill_cleanup: Cleanup


@operation("install-shim", Effect.WRITES)
def install_shim(ctx: RequestContext, params: InstallShimParams) -> Shimmed:
    """Install the plugin as `deltos` or as `local_memory`. It leaves config.yaml alone."""
    keep, force = params.keep_copied_skill, params.force_remove_copied_skill
    if keep and force:
        raise BadParameter("keep_copied_skill", "it cannot go with --force-remove-copied-skill")
    home = params.home(ctx)
    name = params.provider(home)
    return Shimmed(
        shim.install(home, name, params.package_root),
        {"name": f"{name}:maintenance", "source": str(skills.SKILL)},
        skills.clean_up(home, name, keep=keep, force=force),
    )


@operation("sync-skills", Effect.WRITES)
def sync_skills(ctx: RequestContext, params: NamedParams) -> Synced:
    """Copy the maintenance skill into the Hermes home's skills."""
    home = params.home(ctx)
    return skills.sync(home, params.provider(home))
