"""Driving the provider in the order, and with the arguments, that Hermes uses."""

import json
from itertools import count

from deltos.hosts.hermes.provider import DeltosProvider
from deltos.runtime import incidents


class Chat:
    def __init__(self, home, session, **given):
        self.home = home
        self.session = session
        self.history = []
        self.provider = DeltosProvider()
        self.provider.initialize(session, hermes_home=str(home.root), **given)

    def begin(self, text, **author):
        """Start a turn, and return what is injected."""
        self._text = text
        self.provider.on_turn_start(len(self.history) // 2 + 1, text, **author)
        return self.provider.prefetch(text, session_id="")

    def end(self, reply="Noted.", **more):
        self.history += [
            {"role": "user", "content": self._text},
            {"role": "assistant", "content": reply},
        ]
        self.provider.sync_turn(
            self._text, reply, session_id=self.session, messages=self.history, **more
        )
        unexpected = [i for i in incidents.recent(self.home.store) if "unexpected" in i.message]
        assert not unexpected

    def say(self, text, reply="Noted."):
        """A whole turn. Returns what was injected."""
        injected = self.begin(text)
        self.end(reply)
        return injected

    def tool(self, name, **arguments):
        result = json.loads(self.provider.handle_tool_call(name, arguments))
        assert result.get("code") != "internal", result
        return result

    def search(self, query, **more):
        result = self.tool("memory_search", query=query, **more)
        assert result["success"], result
        return [found["content"] for found in result["results"]]


class Chats:
    """Each call opens a new session."""

    def __init__(self, home):
        self._home = home
        self._numbers = count(1)

    def open(self, session=None, **given):
        return Chat(self._home, session or f"session-{next(self._numbers)}", **given)

    def terminal(self, **more):
        return self.open(platform="cli", **more)

    def direct(self, user_id, name=None, **more):
        return self.open(
            platform="telegram",
            user_id=user_id,
            user_name=name,
            chat_id=user_id,
            chat_type="dm",
            **more,
        )

    def group(self, chat_id, user_id, name=None, **more):
        return self.open(
            platform="telegram",
            user_id=user_id,
            user_name=name,
            chat_id=chat_id,
            chat_type="group",
            **more,
        )
