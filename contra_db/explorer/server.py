"""The web server of the map, which runs in a background thread."""

import asyncio
import html
import json
import secrets
import socket
import threading
import warnings
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Self, cast

from bokeh.document import Document
from bokeh.server.server import BaseServer, bind_sockets
from bokeh.server.tornado import BokehTornado
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.web import ErrorHandler, RequestHandler
from tornado.websocket import WebSocketHandler

from contra_db.errors import ContraWarning, InputError
from contra_db.explorer.backend import Backend
from contra_db.explorer.page import Page, Workers, describe_error

_ADDRESS = "127.0.0.1"
_CLOSE_TIMEOUT = 2  # seconds for the pages to acknowledge that their sockets close
_NOTEBOOK_HEIGHT = 720  # pixels


class _GuardedApplication(BokehTornado):
    """Checks the token, Host and Origin before any route, so the checks also cover the WebSocket."""

    def find_handler(self, request: HTTPServerRequest, **keywords: Any) -> Any:
        host, token = request.headers.get("Host"), request.path.removeprefix("/").partition("/")[0]
        if (
            host in self.websocket_origins
            and request.headers.get("Origin", f"http://{host}") == f"http://{host}"
            and secrets.compare_digest(f"/{token}".encode(), self.prefix.encode())
        ):
            return super().find_handler(request, **keywords)
        return self.get_handler_delegate(request, ErrorHandler, {"status_code": 403})

    async def close_websockets(self) -> None:
        """Call this before stopping: Bokeh logs a traceback for a socket that closes after its session."""
        for client in self._clients:
            cast(WebSocketHandler, client._socket).close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_TIMEOUT):
                while self._clients:
                    await asyncio.sleep(0.01)

    def log_request(self, handler: RequestHandler) -> None:
        """Log nothing, since the paths contain the token."""


class _DownloadHandler(RequestHandler):
    def initialize(self, backend: Backend, workers: Workers) -> None:
        self._backend, self._workers = backend, workers

    async def post(self) -> None:
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        try:
            job = self._workers.search.submit(self._backend.export_geojson, json.loads(self.request.body))
            self.write(await asyncio.wrap_future(job))
        except Exception as error:
            self.set_status(400)
            self.write(describe_error(error))


class Explorer:
    """A running map. It is a context manager, and a notebook shows it in a frame.

    Attributes
    ----------
    url : str
        The address of the page. It contains the token, so it gives access to the collection.
    """

    def __init__(self, backend: Backend, port: int) -> None:
        """Internal; use `Database.explore`."""
        try:
            sockets, port = bind_sockets(_ADDRESS, port)
        except OSError as error:
            raise InputError(f"`port` {port} cannot be used: {error.strerror}. Choose another.") from None
        # The page explains an empty result itself, and a warning would appear in the terminal or notebook.
        warnings.filterwarnings("ignore", category=ContraWarning, module=r"contra_db\.explorer\.")
        token, self._workers = secrets.token_urlsafe(24), Workers()
        self.url = f"http://{_ADDRESS}:{port}/{token}/"

        def create_page(document: Document) -> None:
            Page(backend, self._workers, document)

        application = _GuardedApplication(
            create_page,
            prefix=token,
            extra_websocket_origins=[f"{_ADDRESS}:{port}", f"localhost:{port}"],
            extra_patterns=[("/geojson", _DownloadHandler, {"backend": backend, "workers": self._workers})],
            include_cookies=[],  # other programs on this host share the cookies
            include_headers=[],
            use_index=False,
        )
        self._stop_request: Future[None] = Future()
        serve = partial(self._serve_requests, application, sockets)
        self._thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
        self._thread.start()

    def __repr__(self) -> str:
        return f"<Explorer {'closed' if self._stop_request.done() else f'at {self.url}'}>"

    def _repr_html_(self) -> str:
        url = html.escape(self.url)
        return (
            f'<iframe src="{url}" width="100%" height="{_NOTEBOOK_HEIGHT}" style="border: 1px solid #d9dce3" '
            f'allow="clipboard-write"></iframe><a href="{url}" target="_blank">{url}</a>'
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def wait(self) -> None:
        """Block until the map is closed or Ctrl-C is pressed, to keep a script running."""
        while self._thread.is_alive():
            self._thread.join(0.5)  # without a timeout, Windows does not deliver Ctrl-C

    def close(self) -> None:
        """Stop the server. The database stays open."""
        if not self._stop_request.done():
            self._stop_request.set_result(None)
        self._thread.join()
        self._workers.close()

    async def _serve_requests(self, application: _GuardedApplication, sockets: list[socket.socket]) -> None:
        http_server = HTTPServer(application)
        server = BaseServer(IOLoop.current(), application, http_server)
        server.start()
        http_server.add_sockets(sockets)
        await asyncio.wrap_future(self._stop_request)
        http_server.stop()
        await http_server.close_all_connections()
        await application.close_websockets()
        await server.stop_async()
