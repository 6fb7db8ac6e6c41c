"""Lets only the page itself reach the server. Any site in the browser can send to loopback."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BYTES = 64 * 2**20  # Of a request. That is eight million runs of a mask.
_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # A tunnel may have another port.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def guarded(app: ASGIApp, token: str) -> ASGIApp:
    """The token is the first step of each path. A cookie would also go to the other ports."""

    async def check(scope: Scope, receive: Receive, send: Send) -> None:
        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for key, value in _HEADERS.items():
                    headers.setdefault(key, value)
            await send(message)

        await (_refusal(scope, token) or app)(scope, receive, marked)

    return check


def _refusal(scope: Scope, token: str) -> PlainTextResponse | None:
    headers, given = Headers(scope=scope), [*scope["path"].split("/"), ""][1]
    own = f"http://{headers.get('host', '')}"
    if not _HOST.fullmatch(headers.get("host", "")) or headers.get("origin", own) != own:
        return PlainTextResponse("This server answers only its own page.", 403)
    if not secrets.compare_digest(given.encode(), token.encode()):
        return PlainTextResponse("Open the whole address that fewshot label printed.", 403)
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MOST_BYTES:
        return PlainTextResponse(
            f"A request must state a size of at most {MOST_BYTES:,} bytes.", 413
        )
    return None
