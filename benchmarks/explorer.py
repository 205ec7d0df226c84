"""The interactive map in Chromium: the time from a click to the drawn result, and to a new density image."""

import time

import numpy as np

import contra_db
from benchmarks.harness import Bench
from contra_db.explorer.backend import Backend
from tests.support import browser

# Resolves to the milliseconds from the next release of the mouse button to the frame after each response.
_TIME_NEXT_CLICK = """() => { window.clickDuration = new Promise((resolve, reject) => {
    let start;
    const durations = [];
    setTimeout(() => reject(new Error("The click had no response.")), 20_000);
    addEventListener("pointerup", event => start = event.timeStamp, {capture: true, once: true});
    const {change} = models.channel.properties.response;
    const finish = async () => {
        const isComplete = !JSON.parse(models.channel.response).is_partial;
        if (isComplete) change.disconnect(finish);
        await Bokeh.index.get_one(models.plot).ready;
        requestAnimationFrame(() => setTimeout(() => {
            durations.push(performance.now() - start);
            if (isComplete) resolve(durations);
        }));
    };
    change.connect(finish);
}) }"""
_CLICK_COUNT = 7  # timed clicks for each search


def run_benchmarks(bench: Bench) -> None:
    path, label = bench.load_database(bench.generate_trips(bench.largest)), f"{bench.largest:,} trips"
    with contra_db.connect(path, read_only=True) as db, db.explore() as explorer, browser.open_page() as page:
        space = Backend(db, db._collection).space
        [(traj_id,)] = db.sql("SELECT min(traj_id) FROM contra_trajectories WHERE n_points = 60").fetchall()
        fixes = db.trajectory(traj_id)
        lengths = np.append(0, np.hypot(*np.diff(fixes, axis=0).T).cumsum())
        route = np.column_stack(
            [np.interp(np.linspace(0, lengths[-1], 10), lengths, axis) for axis in fixes.T]
        )
        angles = np.linspace(0, 2 * np.pi, len(route), endpoint=False)
        ring = route[4] + 0.004 * np.column_stack([np.cos(angles), np.sin(angles)])
        corners = np.array([route.min(axis=0) - 0.02, route.max(axis=0) + 0.02])
        page.goto(explorer.url)
        browser.wait_for_image(page)

        page.evaluate("models.channel.view_status = ''")
        start = time.perf_counter()
        page.evaluate("bounds => fitView(bounds)", space.project_points(corners).tolist())
        page.wait_for_function("models.channel.view_status")
        preview = time.perf_counter() - start
        browser.wait_for_image(page)
        bench.print_result(f"Zoom to the complete picture of {label}", time.perf_counter() - start)
        bench.print_result("Zoom to its preview", preview)

        for tool, search, points in [
            *(("Draw a line", search, route) for search in ("Similar", "Passes", "Overlaps")),
            ("Draw an area", None, ring),
            ("Select a trip", "Similar", route),
        ]:
            page.keyboard.press("Escape")
            for text in filter(None, (tool, search)):
                page.click(f"label:text-is('{text}')")
            browser.click_points(page, space, points[:-_CLICK_COUNT])  # also loads and compiles
            durations = []
            for point in points[-_CLICK_COUNT:]:
                page.evaluate(_TIME_NEXT_CLICK)
                browser.click_points(page, space, [point])
                durations.append(np.array(page.evaluate("clickDuration"))[[0, -1]] / 1000)
            name = f"Click to result in {label}: {tool.lower()}, {(search or 'visits').lower()}"
            first, complete = np.median(durations, axis=0)
            bench.print_result(name, first, target="200 ms")
            if complete > first:
                bench.print_result("The same, to the complete result after that partial one", complete)
