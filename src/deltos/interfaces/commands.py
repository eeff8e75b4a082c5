"""Every command, by the name that is typed. A command's module is imported when it is used."""

from typing import Any

from ..model.errors import InvalidInput
from ..operations.base import Operation
from ..runtime.plugins import load

COMMANDS = {
    "export": "hosts.hermes.memory_files:export",
    "card set": "operations.facts:write_card",
    "card show": "operations.facts:show_card",
    "cards": "operations.facts:cards",
    "correct": "operations.facts:correct",
    "end": "operations.facts:end",
    "fact add": "operations.facts:add_fact",
    "fact retract": "operations.facts:retract_fact",
    "facts": "operations.facts:facts",
    "retract": "operations.facts:retract",
    "share": "operations.facts:share",
    "forget": "operations.forgetting:forget",
    "prune": "operations.forgetting:prune",
    "reset": "operations.forgetting:reset",
    "doctor": "operations.health:doctor",
    "salvage": "operations.admin:salvage_store",
    "status": "operations.health:status",
    "explain": "operations.history:explain",
    "history": "operations.history:history",
    "undo": "operations.history:undo",
    "import auto": "hosts.hermes.importing:import_auto",
    "import chatgpt": "operations.importing:import_chatgpt",
    "import claude": "operations.importing:import_claude",
    "import claude-code": "hosts.agents.importing:import_claude_code",
    "import codex": "hosts.agents.importing:import_codex",
    "import gemini": "hosts.agents.importing:import_gemini",
    "import deltos": "operations.importing:import_deltos",
    "import hermes-markdown": "hosts.hermes.importing:import_hermes_markdown",
    "import hermes-sessions": "hosts.hermes.importing:import_hermes_sessions",
    "import holographic": "hosts.hermes.importing:import_holographic",
    "import honcho": "hosts.hermes.importing:import_honcho",
    "import honcho-api": "hosts.hermes.importing:import_honcho_api",
    "import jsonl": "operations.importing:import_jsonl",
    "import local-memory": "hosts.hermes.importing:import_local_memory",
    "import mnemosyne": "hosts.hermes.importing:import_mnemosyne",
    "approve": "operations.maintenance:approve",
    "consolidate": "operations.maintenance:consolidate",
    "maintenance": "operations.maintenance:maintenance",
    "pending": "operations.maintenance:pending",
    "questions": "operations.maintenance:questions",
    "reject": "operations.maintenance:reject",
    "search": "operations.maintenance:search_facts",
    "alias add": "operations.people:add_alias",
    "alias move": "operations.people:move_alias",
    "alias remove": "operations.people:remove_alias",
    "aliases": "operations.people:aliases",
    "around": "operations.people:around",
    "chat join": "operations.people:join_chats",
    "chat separate": "operations.people:separate_chat",
    "messages": "operations.people:messages",
    "peer add": "operations.people:add_peer",
    "peer rename": "operations.people:rename_peer",
    "peers": "operations.people:peers",
    "sessions": "operations.people:sessions",
    "sessions pin": "operations.people:pin",
    "sessions unpin": "operations.people:unpin",
    "profile": "operations.profile:show_profile",
    "profile dismiss": "operations.profile:dismiss",
    "profile pin": "operations.profile:pin",
    "profile unpin": "operations.profile:unpin",
    "context": "operations.recall:context",
    "recall": "operations.recall:recall",
    "learn": "operations.records:learn",
    "put": "operations.records:put",
    "read": "operations.records:read",
    "typed-search": "operations.records:typed_search",
    "validate": "operations.records:validate",
    "apply-candidate-review-patch": "operations.review:apply_candidates",
    "apply-card-review-patch": "operations.review:apply_card",
    "apply-honcho-migration-review-patch": "operations.review:apply_migration",
    "apply-patch": "operations.review:apply_any",
    "apply-peer-review-patch": "operations.review:apply_peers",
    "apply-reflection-patch": "operations.review:apply_reflection",
    "candidate-review-packet": "operations.review:candidate_packet",
    "card replace": "operations.review:replace_card",
    "card-review-packet": "operations.review:card_packet",
    "consolidation-packet": "operations.review:consolidation_packet",
    "honcho-migration-review-packet": "operations.review:migration_packet",
    "peer-review-packet": "operations.review:peer_packet",
    "reflection-maintenance": "operations.review:reflection_packets",
    "reflection-packet": "operations.review:reflection_packet",
    "session compact": "operations.sessions:compact",
    "session context": "operations.sessions:context",
    "session cure": "operations.sessions:cure",
    "session end": "operations.sessions:end",
    "session record": "operations.sessions:record",
    "session rewind": "operations.sessions:rewind",
    "config": "operations.admin:config",
    "token add": "operations.admin:add_token",
    "token list": "operations.admin:list_tokens",
    "token revoke": "operations.admin:revoke_token",
    "backup": "operations.admin:backup",
    "index": "operations.admin:index",
    "init": "operations.admin:init",
    "recover": "operations.admin:recover",
    "restore": "operations.admin:restore",
    "verify": "operations.admin:verify",
    "sync": "operations.sync:sync",
    "sync keep": "operations.sync:keep",
    "sync rivals": "operations.sync:list_conflicts",
    "completion": "interfaces.cli.parser:completion",
    "mcp": "interfaces.cli.foreground:mcp",
    "serve": "interfaces.cli.foreground:serve",
    "demo": "interfaces.cli.foreground:demo",
    "connect": "hosts.agents.connecting:connect",
    "hook": "hosts.agents.connecting:run_hook",
    "ask": "hosts.hermes.commands:ask_model",
    "install": "hosts.hermes.commands:install",
    "maintain": "hosts.hermes.commands:maintain",
    "schedule": "hosts.hermes.commands:schedule",
    "schedule create": "hosts.hermes.commands:create",
    "schedule prompt": "hosts.hermes.commands:prompt",
    "schedule remove": "hosts.hermes.commands:remove",
    "schedule show": "hosts.hermes.commands:show",
    "setup": "hosts.hermes.guided_setup:setup",
    "uninstall": "hosts.hermes.commands:uninstall",
    "admit": "contrib.delivery.commands:admit",
    "changes": "contrib.delivery.feed:changes",
    "reconcile": "contrib.delivery.feed:reconcile",
    "render": "contrib.delivery.commands:render",
    "demo admission": "contrib.delivery.commands:demo_admission",
    "install-shim": "contrib.local_memory.plugin:install_shim",
    "sync-skills": "contrib.local_memory.plugin:sync_skills",
    "policy admit": "contrib.policies.commands:admit",
    "policy assess": "contrib.policies.commands:assess",
    "policy compare": "contrib.policies.commands:compare",
    "policy list": "contrib.policies.commands:policies",
    "policy propose": "contrib.policies.commands:propose",
    "policy record": "contrib.policies.commands:record",
    "policy relabel": "contrib.policies.commands:relabel",
    "policy rollback": "contrib.policies.commands:rollback",
    "policy runs": "contrib.policies.commands:runs",
    "policy show": "contrib.policies.commands:show",
    "policy withdraw": "contrib.policies.commands:withdraw",
}

#: These take over the process or its standard streams, so only the command line runs them.
SERVERS = frozenset({"hook", "mcp", "serve"})


def find(name: str) -> Operation[Any, Any]:
    """Import and return the operation behind a command."""
    if name not in COMMANDS:
        raise InvalidInput(f"there is no operation {name!r}; `deltos --help-all` lists them")
    operation: Operation[Any, Any] = load(COMMANDS[name])
    return operation


def find_for_python(name: str) -> Operation[Any, Any]:
    """Import and return the operation behind a command that `Memory.run` may run."""
    if name in SERVERS:
        raise InvalidInput(
            f"`{name}` never returns a result; start `deltos {name}` as a process instead"
        )
    return find(name)


def operations() -> dict[str, Operation[Any, Any]]:
    """Import and return every operation, in the order of their names."""
    return {name: find(name) for name in sorted(COMMANDS)}
