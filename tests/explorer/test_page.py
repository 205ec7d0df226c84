"""The order in which a page's worker threads answer it."""

import json
import threading
from contextlib import closing

from bokeh.document import Document

from contra_db.concurrency import raise_if_cancelled
from contra_db.explorer.page import Page, Workers
from tests.explorer.test_backend import make_backend, make_fixes

TIMEOUT = 60  # seconds


def test_new_request_cancels_the_completion_of_a_partial_result(db, monkeypatch):
    db.load(make_fixes())
    backend, completed, is_completing, is_replaced = (
        make_backend(db),
        [],
        threading.Event(),
        threading.Event(),
    )

    def handle_request(request, allow_partial):
        if not allow_partial:
            is_completing.set()
            is_replaced.wait(TIMEOUT)
            raise_if_cancelled()
            completed.append(request["serial"])
        return {"is_partial": True} if allow_partial else {}

    monkeypatch.setattr(backend, "handle_request", handle_request)
    with closing(Workers()) as workers:
        channel = Page(backend, workers, Document())._channel
        channel.request = json.dumps({"serial": 1})
        assert is_completing.wait(TIMEOUT) and not workers.is_search_idle.is_set()
        channel.request = json.dumps({"serial": 2})
        is_replaced.set()
        workers.search.submit(lambda: None).result(TIMEOUT)  # runs after both requests
        assert completed == [2] and workers.is_search_idle.is_set()
