import sys
import threading

import pytest

from contra_db.jit import notice
from contra_db.jit.notice import MESSAGE, CompilationNotice


def simulate_compilation(compilation_notice):
    """Compile for as long as the timer runs."""
    compilation_notice.start_timer()
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.join()
    compilation_notice.stop_timer()


@pytest.mark.parametrize("frontend", ["terminal", "notebook", "pipe"])
def test_notice_is_printed_once_and_only_for_an_interactive_user(monkeypatch, capsys, frontend):
    monkeypatch.setattr(notice.os, "isatty", lambda descriptor: frontend == "terminal")
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    if frontend == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", object())
    compilation_notice = CompilationNotice(delay=0)
    simulate_compilation(compilation_notice)
    simulate_compilation(compilation_notice)
    assert capsys.readouterr().err == ("" if frontend == "pipe" else f"{MESSAGE}\n")


def test_short_compilation_prints_nothing(monkeypatch, capsys):
    monkeypatch.setattr(notice.os, "isatty", lambda descriptor: True)
    compilation_notice = CompilationNotice(delay=3600)
    compilation_notice.start_timer()
    compilation_notice.stop_timer()
    assert capsys.readouterr().err == ""
