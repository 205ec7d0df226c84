"""The interface that every point-based measure implements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from contra_db.measures.config import MeasureConfig
from contra_db.measures.kernels.envelope import Envelope
from contra_db.measures.kernels.track_view import KernelSettings, TrackView


@dataclass(frozen=True)
class Kernel:
    """The functions of one measure. Numba compiles all of them except `constants`.

    Attributes
    ----------
    distance(a, b, settings, limit)
        Receives the shorter track first. If the distance exceeds `limit`, it may return any value that does.
    bound(a, b, settings, limit)
        A lower bound of the distance, from the envelope `a` of a query and the envelope `b` of any set.
        It may stop tightening once it exceeds `limit`.
    constants(config)
        Up to three numbers, which the other functions receive as `settings.constants`.
    statistic(track, settings)
        A number per track that envelopes store for the bound.
    refined_bound(a, b, a_envelope, b_envelope, settings, limit)
        A tighter lower bound that also reads the tracks. A search applies it to trips that pass `bound`.
    covers_segments
        Whether envelopes must contain the segments as well as the points.
    write_query_summary(track, query_envelope, settings)
        Fills the rows that follow a query's envelope, which `bound` can then read from `a`. Returns 0.
    aligns_chunks
        Whether `bound` compares corresponding chunks. A large tree then groups trips by their chunks.
    statistic_within_length
        Whether the statistic never exceeds the track's length, which the database stores.
    """

    distance: Callable[[TrackView, TrackView, KernelSettings, float], float]
    bound: Callable[[Envelope, Envelope, KernelSettings, float], float]
    constants: Callable[[MeasureConfig], Sequence[float]] = lambda config: ()
    statistic: Callable[[TrackView, KernelSettings], float] | None = None
    refined_bound: (
        Callable[[TrackView, TrackView, Envelope, Envelope, KernelSettings, float], float] | None
    ) = None
    covers_segments: bool = False
    aligns_chunks: bool = False
    statistic_within_length: bool = False
    write_query_summary: Callable[[TrackView, Envelope, KernelSettings], float] | None = None
