"""A socket, and uvicorn on it."""

import errno
import os
import socket
from ipaddress import ip_address

import uvicorn
from fastapi import FastAPI

from ...model.errors import InvalidInput, Unavailable


def listen(host: str, port: int) -> socket.socket:
    """Connections are accepted from now on, and answered once a server runs."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=512)
    except (socket.gaierror, UnicodeError):
        raise InvalidInput(f"--host: {host!r} is not an address of this machine") from None
    except OSError as error:
        advice = "; choose another with --port" if error.errno == errno.EADDRINUSE else ""
        cause = os.strerror(error.errno or 0).lower()
        raise Unavailable(f"cannot listen on {host}, port {port}: {cause}{advice}") from None
    # Else each answer's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_local(listener: socket.socket) -> bool:
    return ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    address = ip_address(host)
    if address.is_unspecified:
        return f"http://localhost:{port}"
    return f"http://[{host}]:{port}" if address.version == 6 else f"http://{host}:{port}"


def server_for(app: FastAPI) -> uvicorn.Server:
    """It keeps no access log, which would hold searches and the sign-in link."""
    return uvicorn.Server(
        uvicorn.Config(
            app,
            access_log=False,
            log_config=None,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=30,
            timeout_graceful_shutdown=5,
        )
    )
