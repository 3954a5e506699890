"""The loopback HTTP server under the AWS stand-ins."""

from __future__ import annotations

import contextlib
import socket
import socketserver
import threading
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from email.message import Message
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler
from typing import TypeVar

_Self = TypeVar("_Self", bound="HttpStandIn")


@dataclass(frozen=True)
class HttpRequest:
    method: str
    path: str
    headers: Message
    body: bytes


@dataclass(frozen=True)
class HttpReply:
    status: int
    body: bytes = b""
    content_type: str = "text/plain"
    headers: dict[str, str] = field(default_factory=dict)


class HttpStandIn(ABC):
    """Serves `answer` at `url` for the length of a `with` block.

    `skew` is how many seconds the service's clock runs ahead of this machine's.
    """

    def __init__(self, ipv6: bool = False) -> None:
        self.skew = 0.0
        self._ipv6 = ipv6

    @abstractmethod
    def answer(self, request: HttpRequest) -> HttpReply:
        """Called on the connection's own thread, so it may block."""

    def now(self) -> float:
        """The service's own time, as in its Date header."""
        return time.time() + self.skew

    def __enter__(self: _Self) -> _Self:
        self._server = _Server(self, self._ipv6)
        self.port: int = self._server.server_address[1]
        self.url = f"http://{'[::1]' if self._ipv6 else '127.0.0.1'}:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(None,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        # Wakes the server, which does not poll: hundreds that did would starve the harness.
        self._server.socket.shutdown(socket.SHUT_RDWR)
        self._server.shutdown()
        self._server.server_close()
        # A client's pooled connection would otherwise still be answered.
        for connection in self._server.connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 512  # a fleet of daemons connects at once

    def __init__(self, standin: HttpStandIn, ipv6: bool) -> None:
        self.standin = standin
        self.connections: set[socket.socket] = set()
        self.address_family = socket.AF_INET6 if ipv6 else socket.AF_INET
        super().__init__(("::1" if ipv6 else "127.0.0.1", 0), _Handler)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            # Tests kill their clients in mid-request.
            with contextlib.suppress(ConnectionError):
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def _serve(self) -> None:
        standin = self.server.standin
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError
        reply = standin.answer(HttpRequest(self.command, self.path, self.headers, body))
        self.send_response_only(reply.status)
        self.send_header("Date", formatdate(standin.now(), usegmt=True))
        self.send_header("Content-Type", reply.content_type)
        self.send_header("Content-Length", str(len(reply.body)))
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    do_GET = do_PUT = do_POST = _serve
