"""Where a shared memory is, in a form that can be shown."""

import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qsl, unquote

from ....model.errors import InvalidInput
from ....model.refs import check_name
from ....runtime.engine import Engine

SCHEME = "postgresql://"

#: As libpq reads a URL. An unescaped `@` or `/` in the password would move part of it into the
#: host or the database's name, and from there into messages, so such a URL does not match.
_URL = re.compile(
    r"""postgres(?:ql)?://
        (?:(?P<user>[^:@/]*)(?::(?P<password>[^@/]*))?@)?
        (?P<hosts>(?:(?:\[[^\]@/]+\]|[^\[:@/?,\s]*+)(?::[0-9]{1,5})?(?:,|(?=[/?])|\Z))+?)
        (?:/(?P<database>[^?@\s]*))?
        (?:\?(?P<query>\w+=[^&=\s]*(?:&\w+=[^&=\s]*)*))?""",
    re.VERBOSE,
)
_LONGEST_URL = 4096
UNREADABLE = (
    "that is not a PostgreSQL URL. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with "
    "any @, / or % in the password as %40, %2F or %25"
)


@dataclass(frozen=True, slots=True)
class Address:
    url: str = field(repr=False)
    password: str = field(repr=False)
    #: The hosts and the database, without the user.
    server: str
    namespace: str

    @classmethod
    def parse(cls, url: str, namespace: str) -> Self:
        url = url.strip()
        parts = _URL.fullmatch(url) if len(url) <= _LONGEST_URL and url.isprintable() else None
        if parts is None:
            raise InvalidInput(UNREADABLE)
        query = dict(parse_qsl(parts["query"] or ""))
        hosts = parts["hosts"] or ":".join(filter(None, map(query.get, ("host", "port"))))
        database = parts["database"] or query.get("dbname", "")
        password = unquote(parts["password"] or "") or query.get("password", "")
        return cls(url, password, f"{hosts}/{database}", check_name(namespace, "the namespace"))

    @classmethod
    def of(
        cls, engine: Engine, url: str | None = None, namespace: str | None = None
    ) -> Self | None:
        """What is not given comes from the settings. `None` if they name no database either."""
        settings = engine.settings
        url = settings.postgres_url if url is None else url
        namespace = namespace or settings.postgres_namespace or engine.host.profile
        return None if url is None else cls.parse(url, namespace)

    @property
    def name(self) -> str:
        return f"{SCHEME}{self.server}#{self.namespace}"
