"""The map's server: its access checks, the command, and the page in Chromium."""

import json
import signal
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

import contra_db
from contra_db.errors import InputError
from contra_db.explorer import backend as backend_module
from tests.explorer.test_backend import AREA, QUOTED_COLUMN, QUOTED_ID, make_backend, make_fixes
from tests.support import browser
from tests.support.doc_examples import ROOT

UPGRADE_HEADERS = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
}
COUNT_PIXELS = """color => {
    const {canvas} = Bokeh.index.get_one(models.plot).canvas_view.primary;
    const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return new Uint32Array(data.buffer).filter(pixel => pixel === color).length;
}"""


@pytest.fixture(scope="module")
def database():
    with contra_db.connect() as db:
        db.load(make_fixes(), keep=["seats", QUOTED_COLUMN])
        yield db


@pytest.fixture(scope="module")
def explorer(database):
    with database.explore() as explorer:
        yield explorer


def get_status(url, path=None, **headers):
    address = urlsplit(url)
    with closing(HTTPConnection(address.netloc)) as connection:
        connection.request("GET", path or address.path, headers=headers)
        return connection.getresponse().status


@pytest.mark.slow
def test_page_is_served_on_loopback(explorer):
    assert urlsplit(explorer.url).hostname == "127.0.0.1"
    assert get_status(explorer.url) == 200
    assert f'<iframe src="{explorer.url}"' in explorer._repr_html_()


@pytest.mark.parametrize("route", ["", "ws", "geojson", "autoload.js", "static/js/bokeh.min.js"])
def test_every_route_checks_token_host_and_origin(explorer, route):
    url, headers = explorer.url + route, UPGRADE_HEADERS if route == "ws" else {}
    assert get_status(url, f"/{route}", **headers) == 403
    assert get_status(url, f"/wrong-token/{route}", **headers) == 403
    assert get_status(url, Host=f"other.invalid:{urlsplit(url).port}", **headers) == 403
    assert get_status(url, Origin="http://other.invalid", **headers) == 403


def test_explore_reports_a_port_in_use(database, explorer):
    with pytest.raises(InputError, match="`port`"):
        database.explore(port=urlsplit(explorer.url).port)


@pytest.mark.slow
def test_command_prints_its_address_and_leaves_the_file_unchanged(tmp_path):
    with contra_db.connect(path := tmp_path / "trips.duckdb") as db:
        db.load(make_fixes())
    content, command = path.read_bytes(), [sys.executable, ROOT / "cli.py", "explore", path, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert get_status(process.stdout.readline().strip()) == 200
        finally:
            process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate()[1]
    assert path.read_bytes() == content


@pytest.mark.slow
@pytest.mark.skipif(browser.IS_BROWSER_SKIPPED, reason="Chromium is not installed")
def test_page_searches_by_drawing_and_clicking(database, caplog, monkeypatch):
    space, urls = make_backend(database).space, []
    with database.explore() as explorer, browser.open_page() as page:

        def get_ids():
            browser.wait_for_response(page)
            return page.locator("tbody td:first-child").all_text_contents()

        page.on("request", lambda request: urls.append(request.url))
        page.goto(explorer.url)
        browser.wait_for_image(page)
        page.select_option("#measure", "frechet")
        browser.click_points(page, space, [(0, 100), (900, 100)])
        assert get_ids() == ["b", QUOTED_ID, "c"]
        browser.click_points(page, space, [(900, 480)])
        page.click("#undo")
        assert get_ids() == ["b", QUOTED_ID, "c"]

        page.hover("tbody tr:first-child")
        page.wait_for_function(COUNT_PIXELS, arg=0xFF4DD8FF)  # the highlight, as ABGR
        page.mouse.move(*browser.to_screen(page, space, (300, 500)), steps=2)
        page.wait_for_selector("tbody tr:last-child.highlighted")

        page.click("text=Python")
        page.click("#copy")
        copied = page.evaluate("navigator.clipboard.readText()")
        assert eval(copied, {"db": database})["traj_id"].to_pylist() == get_ids()
        with page.expect_download() as download:
            page.click("#download")
        assert len(json.loads(download.value.path().read_text())["features"]) == 3

        monkeypatch.setattr(backend_module, "_PARTIAL_FIXES", 3)  # a partial response precedes each result
        page.click("text=Draw an area")
        browser.click_points(page, space, AREA)
        assert get_ids() == [QUOTED_ID, "b"]
        page.click("#filters summary")
        page.click("#add-condition")
        page.select_option("[aria-label=Column]", QUOTED_COLUMN)
        page.fill("[aria-label=Value]", "9")
        page.keyboard.press("Enter")
        assert get_ids() == ["b"]
        page.wait_for_selector("#view-status >> text=1 of 3 trips")
        page.click("[aria-label='Remove the condition']")
        page.click("#clear")
        assert get_ids() == []

        page.click("text=Select a trip")
        browser.click_points(page, space, [(700, 3)])
        assert (page.text_content("#details h2"), get_ids()) == (QUOTED_ID, ["b", "c"])
        page.fill("#fix-index", "2")
        assert page.locator("#fix span").all_text_contents()[:3] == ["2", "2024-05-01 00:02:00", "6"]
        page.fill("#trip", "missing")
        page.keyboard.press("Enter")
        assert "'missing'" in page.text_content("#status.error")

        image_width = page.evaluate("models.plot.renderers[1].data_source.data.dw[0]")
        page.mouse.wheel(0, -400)
        page.wait_for_function(f"models.plot.renderers[1].data_source.data.dw[0] < {image_width}")
        assert all(url.startswith((explorer.url, "blob:", "data:")) for url in urls)
        explorer.close()
        page.wait_for_selector("text=The server has stopped")
    assert [record.getMessage() for record in caplog.records if record.exc_info] == []
