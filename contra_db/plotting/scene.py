"""The description of a plot, independent of the back end. Coordinates are those of the collection."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from contra_db.geometry.tracks import Floats, Tracks

TEXT_COLOR, MUTED_COLOR, NOISE_COLOR = "#1f2430", "#667085", "#b4b9c2"
_MAX_WIDE_TRACKS = 100  # a layer with at most this many tracks is drawn wider
_PALETTE = (
    *("#2f6fde", "#f28118", "#1fa366", "#dc3a4a", "#8f56d6", "#12a5b8", "#e255a8", "#a3a012", "#96592f"),
    *("#27408b", "#74c13c", "#f0b400", "#a11d5b", "#0c6b58", "#7fa6f5", "#ff8f80", "#5b2a86", "#4fd0b0"),
)


def get_color(index: int) -> str:
    return _PALETTE[index % len(_PALETTE)]


def format_distance(distance: float, unit: str, planar: bool) -> str:
    """Format a value of a measure whose unit is `unit`."""
    suffix = {"distance": "" if planar else " m", "nats": " nats", "0 to 1": " on a scale of 0 to 1"}
    return f"{distance:,.6g}{suffix.get(unit, '' if planar else ' m in all')}"


def format_length(length: float, planar: bool, digits: int = 3) -> str:
    """Format `length` to `digits` significant digits, with its unit."""
    length = float(f"{round(length, 9):.{digits}g}")
    length, unit = (length, "") if planar else (length, " m") if length < 1000 else (length / 1000, " km")
    return f"{length:,.12g}{unit}"


def escape_text(text: str, is_allowed: Callable[[str], bool] = str.isprintable) -> str:
    """Replace each character that `is_allowed` rejects by its escape sequence."""
    return "".join(character if is_allowed(character) else ascii(character)[1:-1] for character in text)


@dataclass(frozen=True, eq=False)
class Layer:
    """Tracks in one style, each with a label. Layers with the same `name` share a legend entry.

    `colors` has one colour for all tracks, or one for each. `arrows` marks starts with a ring and ends with
    an arrowhead. `bold` adds those and a white outline. A `background` layer is grey context for the others.
    The caption counts the tracks that the frame cuts, unless `counted` is false.
    """

    name: str | None
    tracks: Tracks
    labels: Sequence[str]
    colors: Sequence[str]
    width: float = 1.0
    opacity: float = 1.0
    bold: bool = False
    background: bool = False
    arrows: bool = False
    counted: bool = True


@dataclass(frozen=True)
class Cells:
    """Quadrilaterals, as cells x 4 x 2 `corners`. Unless `outlined`, they merge into one shaded area."""

    name: str
    corners: Floats
    color: str
    outlined: bool = True


@dataclass(frozen=True)
class Scene:
    """Plain layers are drawn in order. Bold layers are above them: the thinnest on top, then the first.

    A panel shows the layers of one name. The frame contains `focus` if it is set, and otherwise all layers
    except backgrounds. `crs` is that of the collection.
    """

    title: str
    caption: str
    planar: bool
    layers: Sequence[Layer]
    cells: Sequence[Cells] = ()
    panels: Sequence[str] = ()
    focus: Tracks | None = None
    crs: str | None = None

    def build_legend(self) -> dict[str, str]:
        """Return the colour of each legend entry: foreground layers first, then cells and backgrounds."""
        named = [layer for layer in self.layers if layer.name and len(layer.tracks)]
        entries = [(str(layer.name), layer.colors[0]) for layer in named if not layer.background]
        entries += [(cells.name, cells.color) for cells in self.cells]
        entries += [(str(layer.name), layer.colors[0]) for layer in named if layer.background]
        colors = dict(reversed(entries))
        return {name: colors[name] for name, _ in entries}


def make_translucent_layer(
    name: str | None,
    tracks: Tracks,
    labels: Sequence[str],
    colors: Sequence[str],
    width: float = 0.8,
    background: bool = False,
    arrows: bool = False,
) -> Layer:
    """Create a layer whose opacity falls with its track count, so that overlaps show density."""
    if len(tracks) <= _MAX_WIDE_TRACKS and not background:
        width = max(width, 1.2)
    opacity = min(0.8, max(0.12, 3 / max(len(tracks), 1) ** 0.5))
    opacity = min(0.45, 2 * opacity) if background else opacity
    return Layer(name, tracks, labels, colors, width, opacity, background=background, arrows=arrows)
