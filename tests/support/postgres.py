"""A PostgreSQL server of one's own, on loopback, in a folder that is removed afterwards."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

PASSWORD = "quince-Jam-41"


def binaries():
    """Debian's newest, or those on the path. `None` if there are none."""
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(installed, key=lambda path: float(path.parts[-3]), default=shutil.which("initdb"))
    return Path(newest).parent if newest else None


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, *settings):
        self.port = free_port()
        self._settings = [*settings, "shared_buffers=32MB", "unix_socket_directories="]
        self._folder = Path(tempfile.mkdtemp(prefix="deltos-postgres-"))
        self._process = None
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
            shutil.chown(self._folder / "password", self._user)
        options = "-D data -U admin --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
        subprocess.run(
            [binaries() / "initdb", *options.split()],
            cwd=self._folder,
            user=self._user,
            check=True,
            capture_output=True,
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder)

    def start(self):
        command = [binaries() / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port)]
        command += [f"--{setting}" for setting in self._settings]
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            if self._process is None or self._process.poll() is not None:
                with (self._folder / "log").open("a") as log:
                    self._process = subprocess.Popen(
                        command, cwd=self._folder, user=self._user, stdout=log, stderr=log
                    )
            with suppress(psycopg.OperationalError):
                return psycopg.connect(self.url("postgres")).close()
            time.sleep(0.05)
        raise RuntimeError((self._folder / "log").read_text())

    def cpu_seconds(self):
        """Its CPU time, with that of the connections that have ended."""
        time.sleep(0.3)
        used = psutil.Process(self._process.pid).cpu_times()
        return used.user + used.system + used.children_user + used.children_system

    def kill(self):
        """As a power cut would: no checkpoint, and every connection is cut at once."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
            self._process = None

    def url(self, database, user="admin", password=PASSWORD):
        return f"postgresql://{user}:{password}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        name = f"db_{secrets.token_hex(4)}"
        self.execute("postgres", f"CREATE DATABASE {name} {options}")
        return Database(self, name)

    def execute(self, database, statement, *values):
        with psycopg.connect(self.url(database), autocommit=True) as link:
            cursor = link.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None


class Database:
    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.url = server.url(name)

    def execute(self, statement, *values):
        return self.server.execute(self.name, statement, *values)

    def dump(self):
        """Every row of the log, as text."""
        return "\n".join(row for (row,) in self.execute("SELECT l::text FROM deltos.log l"))

    def new_role(self):
        """Its name and its URL."""
        role = f"role_{secrets.token_hex(4)}"
        self.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
        return role, self.server.url(self.name, role)

    @contextmanager
    def read_only(self):
        change = f"ALTER DATABASE {self.name} SET default_transaction_read_only = "
        self.server.execute("postgres", change + "on")
        yield
        self.server.execute("postgres", change + "off")
