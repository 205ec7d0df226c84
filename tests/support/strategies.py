"""Seeded random tracks in regions that are edge cases for geometry."""

from dataclasses import dataclass

import numpy as np

from contra_db.measures import MEASURES

KERNEL_MEASURES = [name for name in MEASURES if name != "contra"]
POINT_MEASURES = [name for name in MEASURES if "speed_weight" in MEASURES[name].parameter_names]


@dataclass(frozen=True)
class Region:
    name: str
    center: tuple[float, float]
    step: float  # the typical distance between fixes
    planar: bool = False

    def make_tracks(self, seed, count, longest=30, spread=3, pauses=True):
        """Return random walks of n x 3. With `pauses`, some fixes repeat a position or a time."""
        rng = np.random.default_rng(seed)
        tracks = []
        for size in [1, 2, *rng.integers(1, longest + 1, count)][:count]:
            steps = rng.normal(rng.normal(0, 0.5, 2), 0.7, (size, 2))
            durations = rng.integers(0 if pauses else 1, 20, size)
            if pauses:
                steps[rng.random(size) < 0.1] = 0
            xy = self.to_coordinates((rng.normal(0, spread, 2) + steps.cumsum(axis=0)) * self.step)
            tracks.append(np.column_stack([xy, durations.cumsum()]))
        return tracks

    def to_coordinates(self, offsets):
        """Convert (east, north) offsets from the center, by the inverse azimuthal equidistant projection."""
        if self.planar:
            return offsets + self.center
        lon, lat = np.radians(self.center)
        east, north = offsets.T / 6.371e6
        angle = np.hypot(east, north)
        east, north, up = east * np.sinc(angle / np.pi), north * np.sinc(angle / np.pi), np.cos(angle)
        x, z = up * np.cos(lat) - north * np.sin(lat), up * np.sin(lat) + north * np.cos(lat)
        lon, lat = np.degrees([lon + np.arctan2(east, x), np.arctan2(z, np.hypot(x, east))])
        return np.column_stack([(lon + 180) % 360 - 180, lat])

    def get_options(self, measure):
        """Return the parameters that `measure` needs in this region."""
        eps = {"eps": 2.5 * self.step}
        gap, sigma = {"gap": self.center}, {"sigma": self.step / 20}
        return {"lcss": eps, "edr": eps, "cats": eps, "erp": gap, "corridor": sigma}.get(measure, {})

    def __str__(self):
        return self.name


PLANE = Region("plane", (0, 0), 100, planar=True)
CITY = Region("city", (10, 50), 100)
WORLD = Region("world", (100, 20), 1.2e6)
REGIONS = [
    PLANE,
    Region("far-plane", (5e5, 6e6), 0.5, planar=True),
    CITY,
    Region("date-line", (180, -30), 2000),
    Region("pole", (0, 90), 5000),
    WORLD,
]
