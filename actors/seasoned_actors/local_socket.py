"""Calls to a process on the same machine, at a fraction of the cost of a call through Ray.

The socket has one of Linux's abstract names, so a killed process leaves no file. Such a name has
no permissions, so each end checks that the other is the same user before it unpickles anything.
"""

import asyncio
import os
import pickle
import socket
import struct
import sys
import uuid
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import Any, Self

_LENGTH = struct.Struct("Q")
_CREDENTIALS = struct.Struct("iII")


class Connection:
    """Carries pickled values. Raises ConnectionError once the other end has gone."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._loop = asyncio.get_running_loop()

    @classmethod
    async def open(cls, name: str | None) -> Self | None:
        """None unless one of this user's processes listens under that name on this machine."""
        if name is None or sys.platform != "linux":
            return None
        # uvloop, which Ray's actors run on, cannot connect to an abstract name by itself.
        with socket.socket(socket.AF_UNIX) as ours:
            ours.setblocking(False)
            if ours.connect_ex(name):
                return None
            connection = cls(*await asyncio.open_unix_connection(sock=ours.dup()))
        return connection if connection.admit() else None

    @property
    def usable(self) -> bool:
        ended = self._reader.at_eof() or self._writer.is_closing()
        return not ended and self._loop is asyncio.get_running_loop()

    def admit(self) -> bool:
        """Whether the other end is this user's. If not, the connection is closed."""
        option = socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
        _, user, _ = _CREDENTIALS.unpack(self._writer.get_extra_info("socket").getsockopt(*option))
        if not (ours := bool(user == os.geteuid())):
            self.close()
        return ours

    def send(self, value: object) -> None:
        if self._writer.is_closing():
            raise ConnectionError("The connection is closed.")
        body = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        self._writer.write(_LENGTH.pack(len(body)) + body)

    async def receive(self) -> Any:
        try:
            [length] = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
            return pickle.loads(await self._reader.readexactly(length))
        except asyncio.IncompleteReadError:
            raise ConnectionError("The connection is closed.") from None

    def close(self) -> None:
        if not self._loop.is_closed():
            self._writer.close()


class Listener:
    """Answers each connection's calls in turn."""

    def __init__(self, answer: Callable[[Any], Awaitable[object]]) -> None:
        self._answer, self._name = answer, f"\0seasoned-{uuid.uuid4().hex}"
        self._server: asyncio.Server | None = None
        self._starting = asyncio.Lock()

    async def name(self) -> str | None:
        """Listen from now on. None where the system has no such sockets, or allows none."""
        async with self._starting:
            if self._server is None and sys.platform == "linux":
                with suppress(OSError):
                    self._server = await asyncio.start_unix_server(self._serve, self._name)
        return self._name if self._server else None

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(Connection(reader, writer)) as connection, suppress(ConnectionError):
            if connection.admit():
                while True:
                    connection.send(await self._answer(await connection.receive()))
