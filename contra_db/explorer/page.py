"""The Bokeh document of one page, and the worker threads that answer it."""

import json
import logging
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from bokeh.core.properties import String
from bokeh.document import Document
from bokeh.events import ConnectionLost, DocumentReady, DoubleTap, PressUp, Tap
from bokeh.model import DataModel
from bokeh.models import ColumnDataSource, CustomJS, HoverTool, Range1d

from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import get_cancel_flag, map_ordered
from contra_db.errors import ContraError
from contra_db.explorer.backend import Backend, PageRequest
from contra_db.explorer.density import SAMPLE_SIZE, evaluate_mask, render_density, sample_mask
from contra_db.explorer.encoding import Json
from contra_db.explorer.filters import OPERATORS
from contra_db.ingest.report import format_count
from contra_db.measures import MEASURES
from contra_db.plotting.bokeh_map import add_base_map, create_plot, draw_coastlines
from contra_db.plotting.projection import Frame
from contra_db.plotting.scene import TEXT_COLOR, get_color
from contra_db.plotting.scenes.layers import MAX_NAMED_TRACKS

_MAX_IMAGE_SIZE = 2560  # pixels on each axis
_MAX_DENSITY_PAUSE = 1  # seconds at one checkpoint; the search may be waiting for a lock of the paused thread
_HIGHLIGHT_COLOR = "#ffd84d"
_logger = logging.getLogger(__name__)


class Channel(DataModel):
    """JSON messages. The page sets `request` and `view`; the server sets `response` and `view_status`."""

    request = String()
    response = String()
    view = String()
    view_status = String()


class Workers:
    """A thread for searches, and one for density images that pauses while a search runs."""

    def __init__(self) -> None:
        self.search = ThreadPoolExecutor(1, "contra-explorer-search")
        self.density = ThreadPoolExecutor(1, "contra-explorer-density")
        self.is_closed, self.is_search_idle = threading.Event(), threading.Event()
        self.is_search_idle.set()

    def close(self) -> None:
        self.is_closed.set()
        self.search.shutdown(cancel_futures=True)
        self.density.shutdown(cancel_futures=True)


def describe_error(error: Exception) -> str:
    """Return the message for the page. An unexpected error is also logged with its traceback."""
    if isinstance(error, ContraError):
        return str(error)
    _logger.error("The map's request failed.", exc_info=error)
    return f"The request failed: {type(error).__name__}: {error}"


class Page:
    """Fills `document`. A message that a newer one has replaced is not answered."""

    def __init__(self, backend: Backend, workers: Workers, document: Document) -> None:
        self._backend, self._workers, self._document = backend, workers, document
        self._channel = Channel()
        self._image = ColumnDataSource({name: [] for name in ("image", "x", "y", "dw", "dh")})
        self._cancel_flag = bytearray(1)  # of the search that completes a partial result
        self._channel.on_change("request", self._submit_request)
        self._channel.on_change("view", self._submit_view)
        self._build_document()

    def _build_document(self) -> None:
        backend, document = self._backend, self._document
        plot = create_plot(backend.projected, backend.frame)
        left, right, bottom, top = map(float, backend.frame.bounds)
        plot.x_range, plot.y_range = Range1d(start=left, end=right), Range1d(start=bottom, end=top)
        plot.toolbar_location = None
        draw_coastlines(plot, backend.space.projection, backend.frame)
        plot.image_rgba("image", "x", "y", "dw", "dh", source=self._image)
        models = {"plot": plot, "channel": self._channel, **_add_layers(plot)}
        tile_host = add_base_map(plot, backend.space.projection)
        # Bokeh synchronizes only models that a root refers to, so this callback refers to the channel.
        on_click = CustomJS(args={"channel": self._channel}, code="handleClick(cb_obj)")
        for event in (Tap, DoubleTap, PressUp):  # Bokeh reports a quick second click or a long one separately
            plot.js_on_event(event, on_click)
        document.js_on_event(DocumentReady, CustomJS(args={"models": models}, code="startExplorer(models)"))
        document.js_on_event(ConnectionLost, CustomJS(code="handleDisconnect()"))
        directory = Path(__file__).parent
        document.title = Path(backend.path).name if backend.path else "contra-db"
        document.template = (directory / "page.html").read_text("utf-8")  # type: ignore[assignment]
        document.template_variables.update(
            script=(directory / "page.js").read_text(encoding="utf-8"),
            tile_host=tile_host,
            has_file=backend.path is not None,
            measures=list(MEASURES),
            operators=OPERATORS,
            columns=list(backend.get_column_types()),
            length_unit="units" if backend.planar else "m",
            colors=[get_color(index) for index in range(MAX_NAMED_TRACKS)],
        )
        document.add_root(plot)

    def _submit_request(self, attribute: str, old: str, new: str) -> None:
        self._cancel_flag[0] = 1
        self._workers.search.submit(self._handle_request, new)

    def _submit_view(self, attribute: str, old: str, new: str) -> None:
        self._workers.density.submit(self._handle_view, new)

    def _handle_request(self, message: str) -> None:
        def complete_result(request: PageRequest) -> None:
            self._cancel_flag = get_cancel_flag()
            if message == self._channel.request:
                self._send_response(request, allow_partial=False)

        if message != self._channel.request:
            return
        self._workers.is_search_idle.clear()
        try:
            if self._send_response(request := json.loads(message), allow_partial=True).get("is_partial"):
                with suppress(CancelledError):  # `map_ordered` gives the search a cancel flag of its own
                    list(map_ordered(complete_result, [request], threads=1))
        finally:
            self._workers.is_search_idle.set()

    def _send_response(self, request: PageRequest, allow_partial: bool) -> Json:
        try:
            response = self._backend.handle_request(request, allow_partial)
        except CancelledError:
            raise
        except Exception as error:
            response = {"error": describe_error(error)}
        text = json.dumps(response | {"serial": request["serial"]})
        self._document.add_next_tick_callback(lambda: self._channel.update(response=text))
        return response

    def _handle_view(self, message: str) -> None:
        def run_checkpoint() -> None:
            self._workers.is_search_idle.wait(_MAX_DENSITY_PAUSE)
            if message != self._channel.view or self._workers.is_closed.is_set():
                raise CancelledError

        try:
            run_checkpoint()
            draw_view = partial(self._draw_view, json.loads(message), run_checkpoint)
            self._backend.collection.run_on_snapshot(draw_view)
        except CancelledError:
            pass
        except Exception as error:
            self._send_view(describe_error(error), {name: [] for name in self._image.data})

    def _draw_view(self, view: Json, run_checkpoint: Callable[[], None], snapshot: Snapshot) -> None:
        """Send the image of all trips that meet the filters, after that of a sample if they are many."""
        low, high = np.array(view["bounds"], np.float64)
        frame = Frame((low + high) / 2, high - low)
        width, height = np.clip(view["size"], 1, _MAX_IMAGE_SIZE).astype(int).tolist()
        mask = evaluate_mask(snapshot, where := self._backend.build_where(view["filters"]))
        status = format_count(trip_count := int(mask.sum()), "trip", "trips")
        if where:
            status = f"{trip_count:,} of {evaluate_mask(snapshot, None).sum():,} trips"
        stages = [(sample_mask(mask), f"{status}; showing a sample while all are drawn…")]
        for stage_mask, stage_status in [*stages * (trip_count > SAMPLE_SIZE), (mask, status)]:
            pixels = render_density(
                snapshot, self._backend.space, stage_mask, frame, (width, height), run_checkpoint
            )
            extent = {"x": low[:1], "y": low[1:], "dw": frame.size[:1], "dh": frame.size[1:]}
            self._send_view(stage_status, {"image": [pixels.view(np.uint32)[..., 0]], **extent})

    def _send_view(self, status: str, image: Json) -> None:
        def update_models() -> None:
            self._image.data = image
            self._channel.update(view_status=status)

        self._document.add_next_tick_callback(update_models)


def _add_layers(plot: Any) -> dict[str, ColumnDataSource]:
    """Add the layers that the page fills, from the bottom up, and return their sources by name."""

    def make_source(*columns: str) -> ColumnDataSource:
        return ColumnDataSource({name: [] for name in columns}, syncable=False)

    sources = {name: make_source("xs", "ys") for name in ("area", "highlight", "query", "trip", "gaps")}
    sources |= {name: make_source("x", "y") for name in ("vertices", "cursor")}
    sources["matches"] = make_source("xs", "ys", "color", "alpha", "row")
    sources["ends"] = make_source("x", "y", "color", "alpha")
    line = {"line_cap": "round", "line_join": "round"}
    plot.patches("xs", "ys", source=sources["area"], color=TEXT_COLOR, fill_alpha=0.07, line_alpha=0)
    plot.multi_line("xs", "ys", source=sources["highlight"], color=_HIGHLIGHT_COLOR, line_width=12, **line)
    matches = plot.multi_line(
        "xs", "ys", source=sources["matches"], color="color", alpha="alpha", line_width=2.5, **line
    )
    plot.scatter("x", "y", source=sources["ends"], color="color", alpha="alpha", size=6)
    plot.multi_line("xs", "ys", source=sources["trip"], color=TEXT_COLOR, line_width=3, **line)
    plot.multi_line("xs", "ys", source=sources["gaps"], color=TEXT_COLOR, line_dash="dotted")
    plot.multi_line("xs", "ys", source=sources["query"], color=TEXT_COLOR, line_width=2, line_dash=[7, 4])
    marker = {"line_color": TEXT_COLOR, "line_width": 2}
    plot.scatter("x", "y", source=sources["vertices"], fill_color="white", size=9, **marker)
    plot.scatter("x", "y", source=sources["cursor"], fill_color=_HIGHLIGHT_COLOR, size=13, **marker)
    plot.add_tools(HoverTool(renderers=[matches], tooltips=None, callback=CustomJS(code="handleHover()")))
    return sources
