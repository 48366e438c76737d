"""Opens a server's port, and says at which address and with which token it is reached."""

import errno
import ipaddress
import secrets
import socket
from typing import NamedTuple

from components.core.errors import InputError

LOOPBACK = "127.0.0.1"


def bind(host: str, port: int, or_any: bool = False) -> socket.socket:
    """Takes the port or, with `or_any`, a free one if it is in use. It doesn't listen yet."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        if or_any and error.errno == errno.EADDRINUSE:
            return bind(host, 0)
        raise InputError(f"--host {host} --port {port} can't be used: {error.strerror}.") from error
    return listener


class Address(NamedTuple):
    url: str
    token: str | None  # What clients must send. Only on loopback may there be none.
    is_token_new: bool  # Whether it was made here, so that the user must be shown it.

    @classmethod
    def of(cls, listener: socket.socket, token: str | None) -> "Address":
        if token is not None and not (token := token.strip()):
            raise InputError("The token in --token or CROPLINE_TOKEN is empty.")
        host, port = listener.getsockname()[:2]
        ip = ipaddress.ip_address(host)
        if ip.is_unspecified:
            host = LOOPBACK if ip.version == 4 else "::1"
        url = f"http://[{host}]:{port}" if ip.version == 6 else f"http://{host}:{port}"
        if token or ip.is_loopback:
            return cls(url, token, is_token_new=False)
        return cls(url, secrets.token_hex(24), is_token_new=True)

    @property
    def page(self) -> str:
        """The address to print. A token that the user gave stays out of it, and so out of logs."""
        return f"{self.url}/?token={self.token}" if self.is_token_new else f"{self.url}/"
