"""Every measure on arrays, against traj-dist-rs and SciPy. Each row also states how often they agree."""

import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy.spatial.distance import directed_hausdorff

from benchmarks.harness import Bench, read_arrays, time_call
from benchmarks.peer import PeerCall, PeerMetric
from contra_db.distance_functions import distance, pdist
from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.tracks import Floats
from contra_db.measures import MEASURES, MeasureName

EPS, CELL_SIZE = 250.0, 100.0
PEER_SCALE = 6_378_137 / EARTH_RADIUS  # the peer's Earth radius is larger
PEER_SECONDS = 10  # if the peer would take much longer, both sides get fewer tracks


@dataclass(frozen=True)
class Peer:
    """A measure of traj-dist-rs. `differs` is the reason why its values cannot be compared, if any."""

    name: str
    spherical: bool = True
    differs: str = ""
    target: int = 4


PEERS = {
    "hausdorff_segment": Peer("hausdorff"),
    "sspd": Peer("sspd"),
    "frechet": Peer("discret_frechet"),
    "frechet_continuous": Peer("frechet", spherical=False, differs="the peer can fall below Hausdorff"),
    "dtw": Peer("dtw"),
    "lcss": Peer("lcss"),
    "edr": Peer("edr", differs="the peer skips a prefix for free"),
    "erp": Peer("erp", differs="the peer's pdist has other borders"),
    "edwp": Peer("edwp", spherical=False, target=2),
}


def run_benchmarks(bench: Bench) -> None:
    trips = {planar: _read_porto(bench, planar) for planar in (True, False)}
    mixed = {planar: tracks[:: len(tracks) // 1000][:1000] for planar, tracks in trips.items()}
    long = {planar: _make_long_tracks(tracks, 50, 1000) for planar, tracks in trips.items()}
    for planar in True, False:
        for measure, peer in PEERS.items():
            if planar or peer.spherical:
                _compare_matrix(bench, measure, mixed[planar], "Porto trips", planar)
                _compare_matrix(bench, measure, long[planar], "tracks of 1,000 points", planar)
    _compare_with_scipy(bench, long[True])
    for measure in PEERS:
        _compare_pair(bench, measure, _make_long_tracks(trips[True], 2, 50), target=1)
        # The peer's continuous Fréchet takes far more than quadratic time.
        size = 1000 if measure == "frechet_continuous" else 5000
        _compare_pair(bench, measure, _make_long_tracks(trips[True], 2, size), target=2)
    _compare_with_similar_measure(bench, mixed)
    _time_first_use(bench)


def _read_porto(bench: Bench, planar: bool) -> list[Floats]:
    return [
        np.ascontiguousarray(trip) for trip in read_arrays(bench.get_sample("porto"), planar) if len(trip) > 1
    ]


def _make_long_tracks(trips: list[Floats], count: int, points: int) -> list[Floats]:
    """Concatenate real steps into long tracks that start where real trips do."""
    steps = np.concatenate([np.diff(trip, axis=0) for trip in trips])[: count * points]
    return [
        trip[0] + run_steps.cumsum(axis=0)
        for trip, run_steps in zip(trips, np.split(steps, count), strict=False)
    ]


def _get_options(measure: str, planar: bool, gap: Floats) -> dict[str, Any]:
    parameters: dict[str, Any] = {
        "lcss": {"eps": EPS},
        "edr": {"eps": EPS},
        "erp": {"gap": tuple(gap.tolist())},
    }
    return {"measure": measure, "planar": planar, **parameters.get(measure, {})}


def _get_peer_arguments(measure: str, planar: bool, gap: Floats) -> tuple[list[Any], list[str]]:
    """Return the peer's parameter and geometry arguments for `measure`."""
    eps = EPS if planar else EPS * PEER_SCALE
    parameters: dict[str, list[Any]] = {"lcss": [eps], "edr": [eps], "erp": [gap.tolist()]}
    return parameters.get(measure, []), ["euclidean" if planar else "spherical"] * PEERS[measure].spherical


def _format_agreement(ours: Any, theirs: Any, tolerance: float = 1e-6) -> str:
    return f"{np.isclose(ours, theirs, rtol=tolerance).mean():.3%} agree to {tolerance:g}"


def _compare_matrix(bench: Bench, measure: str, tracks: list[Floats], description: str, planar: bool) -> None:
    peer, gap = PEERS[measure], tracks[0][0]
    parameter, geometry = _get_peer_arguments(measure, planar, gap)
    metric = PeerMetric(peer.name, (*parameter, *geometry))
    probe = tracks[: max(3, len(tracks) // 20)]
    [(seconds, _)] = bench.run_peer(PeerCall("pdist", (probe, metric), {"parallel": True}))
    tracks = tracks[: max(len(probe), int(len(probe) * math.sqrt(PEER_SECONDS / seconds)))]
    [(their_time, theirs)] = bench.run_peer(PeerCall("pdist", (tracks, metric), {"parallel": True}))
    function = partial(pdist, tracks, **_get_options(measure, planar, gap))
    if not planar and measure != "lcss":
        theirs /= PEER_SCALE * (2 if measure == "sspd" else 1)  # the peer's spherical SSPD is not halved
    tolerance = 1e-3 if not planar and measure in ("hausdorff_segment", "sspd") else 1e-6
    ours = function()
    note = (
        f"{peer.target if planar else 15} times; {peer.differs or _format_agreement(ours, theirs, tolerance)}"
    )
    label = f"`{measure}`, {len(tracks):,} {description}, {'planar' if planar else 'geographic'}"
    bench.print_result(label, time_call(function, 3), "traj-dist-rs", their_time, note)


def _compare_with_similar_measure(bench: Bench, trips: dict[bool, list[Floats]]) -> None:
    """No peer has these two measures, so they are compared with the most similar planar one."""
    baselines: dict[MeasureName, tuple[str, tuple[str, ...], str]]
    baselines = {"corridor": ("sspd", ("euclidean",), "no slower"), "contra": ("edwp", (), "100 times")}
    for measure, (baseline, arguments, target) in baselines.items():
        call = PeerCall("pdist", (trips[True], PeerMetric(baseline, arguments)), {"parallel": True})
        [(theirs, _)] = bench.run_peer(call)
        for planar, tracks in trips.items():
            pdist(tracks[:2], measure, planar, cell_size=CELL_SIZE)
            ours = time_call(partial(pdist, tracks, measure, planar, cell_size=CELL_SIZE))
            label = f"`{measure}`, {len(tracks):,} Porto trips, {'planar' if planar else 'geographic'}"
            bench.print_result(label, ours, f"traj-dist-rs planar `{baseline}`", theirs, target)


def _compare_with_scipy(bench: Bench, tracks: list[Floats]) -> None:
    def run_scipy() -> list[float]:
        return [
            max(directed_hausdorff(a, b)[0], directed_hausdorff(b, a)[0]) for a, b in combinations(tracks, 2)
        ]

    function = partial(pdist, tracks, "hausdorff", planar=True, threads=1)
    note = f"2 times; {_format_agreement(function(), run_scipy())}"
    label = f"`hausdorff`, {len(tracks)} tracks of 1,000 points, one thread"
    bench.print_result(label, time_call(function, 3), "SciPy", time_call(run_scipy, 3), note)


def _time_per_call(function: Callable[[], Any]) -> float:
    calls = max(1, int(0.01 / time_call(function)))
    return time_call(lambda: [function() for _ in range(calls)], 3) / calls


def _compare_pair(bench: Bench, measure: str, pair: list[Floats], target: int) -> None:
    a, b = pair
    parameter, geometry = _get_peer_arguments(measure, True, a[0])
    name = "erp_standard" if measure == "erp" else PEERS[measure].name
    call = PeerCall(name, (a, b, *geometry, *parameter), {}, repeat=3)
    # The borders of the peer's ERP are correct only with the full matrix.
    reference = call._replace(keywords={"use_full_matrix": True} if measure == "erp" else {}, repeat=1)
    (their_time, _), (_, expected) = bench.run_peer(call, reference)
    ours = partial(distance, a, b, **_get_options(measure, True, a[0]))
    agreement = _format_agreement(ours(), expected)
    note = f"{target} times" if target > 1 else "no slower"
    note += f"; {agreement if measure == 'erp' else PEERS[measure].differs or agreement}"
    label = f"`{measure}`, one pair of {len(a):,} points"
    bench.print_result(label, _time_per_call(ours), "traj-dist-rs", their_time, note)


def _time_first_use(bench: Bench) -> None:
    """Time each measure in a new process, with an empty cache and then with a filled one."""
    times = {}
    for measure in MEASURES:
        gap = ", gap=(0, 0)" if measure == "erp" else ""
        code = f"import contra_db; contra_db.distance([(0, 0), (0, 1)], [(1, 0)], {measure!r}{gap})"
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            launch = partial(subprocess.run, [sys.executable, "-c", code], env=environment, check=True)
            times[measure] = time_call(launch), time_call(launch)
    slowest = max(times, key=lambda measure: times[measure])
    bench.print_result(
        f"First use of the slowest measure to compile, `{slowest}`", times[slowest][0], target="10 s"
    )
    bench.print_result("The same in the next process", times[slowest][1])
