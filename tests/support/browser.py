"""Drives the interactive map in headless Chromium."""

import os
import shutil
from contextlib import contextmanager

import numpy as np
from playwright.sync_api import sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
IS_BROWSER_SKIPPED = CHROMIUM is None and os.environ.get("CI") != "true"
_FLAGS = (
    "disable-gpu",
    "disable-quic",
    "no-proxy-server",
    "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_TO_SCREEN = """([x, y]) => {
    const view = Bokeh.index.get_one(models.plot), box = view.canvas_view.el.getBoundingClientRect();
    return [box.left + view.frame.x_scale.compute(x), box.top + view.frame.y_scale.compute(y)];
}"""


@contextmanager
def open_page(width=1280, height=800):
    """Yield an empty page of a browser that resolves no name. An error in a script fails the block."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[f"--{flag}" for flag in _FLAGS])
        permissions = ["clipboard-read", "clipboard-write"]
        page = browser.new_page(viewport={"width": width, "height": height}, permissions=permissions)
        page.set_default_timeout(180_000)  # the first search may compile
        errors = []
        page.on("pageerror", errors.append)
        yield page
        assert not errors, errors


def wait_for_image(page):
    page.wait_for_function("models?.channel.view_status && !models.channel.view_status.endsWith('…')")


def wait_for_response(page):
    page.wait_for_selector("body[aria-busy=false]")


def to_screen(page, space, point):
    """Return the pixel of a point in the collection's coordinates. `space` is the map's `MapSpace`."""
    return page.evaluate(_TO_SCREEN, space.project_points(np.array([point], np.float64))[0].tolist())


def click_points(page, space, points):
    for point in points:
        page.mouse.click(*to_screen(page, space, point))
        wait_for_response(page)
