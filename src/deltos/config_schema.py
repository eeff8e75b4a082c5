"""The settings form of Hermes's desktop app.

Hermes loads this file by its path, so it can import nothing of Deltos. The app saves the values to
`deltos/config.json` in the Hermes home, where `runtime.settings_file.SettingsForm` finds them.
"""

from plugins.memory.config_schema import ProviderConfigSchema, ProviderField, ProviderFieldOption


def _options(**labels: str) -> tuple[ProviderFieldOption, ...]:
    return tuple(ProviderFieldOption(value, label) for value, label in labels.items())


CONFIG_SCHEMA = ProviderConfigSchema(
    name="deltos",
    label="Deltos",
    fields=(
        ProviderField(
            key="learning",
            label="Learn in the background",
            kind="bool",
            default="false",
            description="Turns conversations into facts. You pay for the calls to your model.",
            inline=True,
            group="Remembering",
        ),
        ProviderField(
            key="save_messages",
            label="Remember conversations",
            kind="bool",
            default="true",
            description="When this is off, only facts are kept.",
            inline=True,
            group="Remembering",
        ),
        ProviderField(
            key="save_actions",
            label="Remember what Hermes did",
            kind="bool",
            default="true",
            description="The commands, errors and changed files of your own turns.",
            group="Remembering",
        ),
        ProviderField(
            key="write_approval",
            label="Approve what Hermes saves",
            kind="bool",
            default="false",
            description="Facts wait for you before they are used.",
            group="Remembering",
        ),
        ProviderField(
            key="retention_days",
            label="Days to keep conversations",
            kind="number",
            default="",
            description="Counted from their last message. Leave it empty to keep them all.",
            group="Remembering",
        ),
        ProviderField(
            key="timezone",
            label="Time zone",
            kind="text",
            default="",
            description="Such as Pacific/Auckland. Leave it empty for Hermes's.",
            group="Remembering",
        ),
        ProviderField(
            key="recall_mode",
            label="How Hermes recalls",
            kind="select",
            default="hybrid",
            description="Whether memories come with each message, or when Hermes searches.",
            options=_options(hybrid="Both", context="With each message", tools="When it searches"),
            inline=True,
            group="Recalling",
        ),
        ProviderField(
            key="semantic",
            label="Search by meaning",
            kind="select",
            default="auto",
            description="Uses a small model on this machine.",
            options=_options(auto="If it is installed", on="On", off="Off"),
            group="Recalling",
        ),
        ProviderField(
            key="context_budget",
            label="Most characters for one message",
            kind="number",
            default="4000",
            description="From 300 to 100,000.",
            group="Recalling",
        ),
        ProviderField(
            key="project_scope",
            label="History recalled at the terminal",
            kind="select",
            default="global",
            description="Where it may come from.",
            options=_options(
                **{"global": "Anywhere"},
                repository="This repository",
                directory="This folder",
                session="This conversation",
            ),
            group="Recalling",
        ),
        ProviderField(
            key="recall_indicator",
            label="Show that memory was recalled",
            kind="select",
            default="local",
            description="A short line before the reply.",
            options=_options(local="Not in messengers", always="Always", never="Never"),
            group="Recalling",
        ),
    ),
)
