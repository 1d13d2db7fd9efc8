"""What every HTTP request passes first: its origin, the API key and the size of its body."""

import base64
import binascii
import ipaddress
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from server.problems import problem

MAX_BODY_BYTES = 4 * 2**20
OPEN_PATH = "/health"


@dataclass(frozen=True)
class Access:
    key: str | None = None
    hosts: Sequence[str] = ()  # names that browsers may use, besides addresses and local names
    bound: str = ""  # what the server listens on

    def knows_key(self, authorization: str) -> bool:
        """As a bearer token, or as the password that a browser asks for."""
        scheme, _, given = authorization.encode("latin-1").partition(b" ")
        if scheme.lower() == b"basic":
            try:
                given = base64.b64decode(given).partition(b":")[2]
            except binascii.Error:
                return False
        return secrets.compare_digest(given.strip(), (self.key or "").encode())

    def knows_host(self, name: str) -> bool:
        """A website can point its own name at this machine. It can't own one of these."""
        if "." not in name or name.endswith(".localhost") or name in (self.bound, *self.hosts):
            return True
        try:
            return bool(ipaddress.ip_address(name))
        except ValueError:
            return False


def _name(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return authority


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] == OPEN_PATH:
            return await self._app(scope, receive, send)
        if scope["type"] == "websocket":  # nothing here uses one
            return await send({"type": "websocket.close"})
        request = Request(scope, receive)
        if refusal := self._refusal(request):
            return await refusal(scope, receive, send)

        # A chunked body states no length, so it is counted as it comes.
        body, more = bytearray(), True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            more = message.get("more_body", False)
            if len(body) > MAX_BODY_BYTES:
                return await _too_large(request)(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def unframed(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = [*message.get("headers", ()), (b"x-frame-options", b"SAMEORIGIN")]
                message = {**message, "headers": headers}
            await send(message)

        return await self._app(scope, replay, unframed)

    def _refusal(self, request: Request) -> Response | None:
        access, headers = self._access, request.headers
        if self._from_another_site(headers):
            cause = "Pages on other sites may not call this server. See --allow-host."
            return problem(request, 403, cause, "foreign_origin")
        if access.key:
            if not access.knows_key(headers.get("authorization", "")):
                cause = "Send the API key in the header `Authorization: Bearer KEY`."
                challenge = {"www-authenticate": 'Basic realm="Rejoinder", charset="UTF-8"'}
                return problem(request, 401, cause, "invalid_api_key", challenge)
        elif not access.knows_host(_name(headers.get("host", ""))):
            cause = "This server does not answer to that host name. Start it with --allow-host."
            return problem(request, 403, cause, "unknown_host")
        length = headers.get("content-length", "")
        return _too_large(request) if length.isdecimal() and int(length) > MAX_BODY_BYTES else None

    def _from_another_site(self, headers: Headers) -> bool:
        if origin := headers.get("origin"):
            authority = origin.partition("://")[2]
            return authority != headers.get("host") and _name(authority) not in self._access.hosts
        # An image or a script is fetched with no origin. A link that the user follows is fine.
        foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        return foreign and headers.get("sec-fetch-dest") != "document"


def _too_large(request: Request) -> Response:
    cause = f"The body is over the limit of {MAX_BODY_BYTES // 2**20} MiB."
    return problem(request, 413, cause, "body_too_large")
