"""Literal reference implementations of the measures. They share no code with the product."""

import math
from itertools import pairwise

import numpy as np

EARTH_RADIUS = 6_371_008.8


class Plane:
    def compute_distance(self, p, q):
        return math.sqrt((p[0] - q[0]) ** 2 + (p[1] - q[1]) ** 2)

    def to_cartesian(self, p):
        return np.array([p[0], p[1], 0.0])

    def compute_vertical(self, cartesian):
        return np.array([0.0, 0.0, 1.0])

    def compute_heading(self, p, q):
        return math.atan2(q[0] - p[0], q[1] - p[1])

    def interpolate_point(self, start, end, u):
        return start[0] + u * (end[0] - start[0]), start[1] + u * (end[1] - start[1])

    def project_onto_line(self, p, start, end):
        """Return the projection of `p` onto the infinite line, as a fraction of the segment."""
        dx, dy = end[0] - start[0], end[1] - start[1]
        return ((p[0] - start[0]) * dx + (p[1] - start[1]) * dy) / (dx * dx + dy * dy)

    def find_nearest(self, p, start, end):
        """Return the fraction and the coordinates of the segment's nearest point to `p`."""
        u = self.project_onto_line(p, start, end) if self.compute_distance(start, end) else 0
        if 0 < u < 1:
            return u, self.interpolate_point(start, end, u)
        return (1, end) if self.compute_distance(p, end) < self.compute_distance(p, start) else (0, start)


class Sphere(Plane):
    """Spherical trigonometry on angles, whereas the product uses vectors."""

    def compute_distance(self, p, q):
        dlon, dlat = math.radians(math.remainder(q[0] - p[0], 360)), math.radians(q[1] - p[1])
        cosines = math.cos(math.radians(p[1])) * math.cos(math.radians(q[1]))
        haversine = math.sin(dlat / 2) ** 2 + cosines * math.sin(dlon / 2) ** 2
        return 2 * EARTH_RADIUS * math.asin(min(1, math.sqrt(haversine)))

    def to_cartesian(self, p):
        lon, lat = math.radians(p[0]), math.radians(p[1])
        return EARTH_RADIUS * np.array(
            [math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), math.sin(lat)]
        )

    def compute_vertical(self, cartesian):
        return cartesian / EARTH_RADIUS

    def compute_heading(self, p, q):
        dlon, lat1, lat2 = map(math.radians, (q[0] - p[0], p[1], q[1]))
        north = math.cos(lat1) * math.sin(lat2) - math.sin(lat1) * math.cos(lat2) * math.cos(dlon)
        return math.atan2(math.sin(dlon) * math.cos(lat2), north)

    def interpolate_point(self, start, end, u):
        angle, compute_heading = (
            u * self.compute_distance(start, end) / EARTH_RADIUS,
            self.compute_heading(start, end),
        )
        lat, north = math.radians(start[1]), math.sin(angle) * math.cos(compute_heading)
        x = math.cos(lat) * math.cos(angle) - math.sin(lat) * north
        y, z = (
            math.sin(angle) * math.sin(compute_heading),
            math.sin(lat) * math.cos(angle) + math.cos(lat) * north,
        )
        return start[0] + math.degrees(math.atan2(y, x)), math.degrees(math.atan2(z, math.hypot(x, y)))

    def project_onto_line(self, p, start, end):
        if not self.compute_distance(p, end):
            return 1
        angle, turn = (
            self.compute_distance(start, p) / EARTH_RADIUS,
            self.compute_heading(start, p) - self.compute_heading(start, end),
        )
        along_track = math.atan2(math.sin(angle) * math.cos(turn), math.cos(angle))
        return along_track * EARTH_RADIUS / self.compute_distance(start, end)


def get_space(planar):
    return Plane() if planar else Sphere()


def get_segments(track):
    return list(pairwise(track)) or [(track[0], track[0])]


def compute_line_distance(space, p, track):
    return min(
        space.compute_distance(p, space.find_nearest(p, *segment)[1]) for segment in get_segments(track)
    )


def fill_forward(values):
    """Replace each None by the previous value, or at the start by the first value."""
    previous = next((value for value in values if value is not None), None)
    return [previous := previous if value is None else value for value in values]


def compute_headings(space, track):
    return fill_forward(
        [space.compute_heading(p, q) if space.compute_distance(p, q) else None for p, q in pairwise(track)]
        + [None]
    )


def compute_speeds(space, track):
    steps = [
        space.compute_distance(p, q) / (q[2] - p[2]) if q[2] > p[2] else None for p, q in pairwise(track)
    ]
    return [speed or 0 for speed in fill_forward([*steps, None])]


def compute_point_distances(space, a, b, heading_weight=0, speed_weight=0):
    def compute_half_chord(first, second):
        if first is None or second is None:  # a stationary track is equidistant from all headings
            return 0 if first is second else 0.5
        return math.sin((first - second) / 2)

    d = np.array([[space.compute_distance(p, q) for q in b] for p in a])
    if heading_weight:
        turns = np.array(
            [
                [compute_half_chord(p, q) for q in compute_headings(space, b)]
                for p in compute_headings(space, a)
            ]
        )
        d = np.hypot(d, heading_weight * turns)
    if speed_weight:
        d = np.hypot(d, speed_weight * np.subtract.outer(compute_speeds(space, a), compute_speeds(space, b)))
    return d


def fill_table(d, first_row, first_column, compute_cell):
    """Return the last entry of a table with one more row and column than `d`."""
    t = [list(first_row)] + [[first] + [0] * d.shape[1] for first in first_column]
    for i, j in np.ndindex(d.shape):
        t[i + 1][j + 1] = compute_cell(i, j, t[i][j], t[i][j + 1], t[i + 1][j])
    return t[-1][-1]


def compute_warping(d, combine):
    first_row, first_column = [0] + [math.inf] * d.shape[1], [math.inf] * d.shape[0]
    return fill_table(d, first_row, first_column, lambda i, j, *before: combine(d[i, j], min(before)))


def compute_hausdorff(space, a, b, **weights):
    d = compute_point_distances(space, a, b, **weights)
    return max(d.min(axis=0).max(), d.min(axis=1).max())


def compute_hausdorff_segment(space, a, b):
    return max(
        [compute_line_distance(space, p, b) for p in a] + [compute_line_distance(space, q, a) for q in b]
    )


def compute_sspd(space, a, b):
    return (
        np.mean([compute_line_distance(space, p, b) for p in a])
        + np.mean([compute_line_distance(space, q, a) for q in b])
    ) / 2


def compute_frechet(space, a, b, **weights):
    return compute_warping(compute_point_distances(space, a, b, **weights), max)


def compute_dtw(space, a, b, **weights):
    return compute_warping(compute_point_distances(space, a, b, **weights), lambda d, before: d + before)


def compute_lcss(space, a, b, eps, **weights):
    def compute_cell(i, j, diagonal, up, left):
        return diagonal + 1 if d[i, j] <= eps else max(up, left)

    d = compute_point_distances(space, a, b, **weights)
    return 1 - fill_table(d, [0] * (len(b) + 1), [0] * len(a), compute_cell) / min(len(a), len(b))


def compute_edr(space, a, b, eps, **weights):
    def compute_cell(i, j, diagonal, up, left):
        return min(diagonal + (d[i, j] > eps), up + 1, left + 1)

    d = compute_point_distances(space, a, b, **weights)
    return fill_table(d, range(len(b) + 1), range(1, len(a) + 1), compute_cell) / max(len(a), len(b))


def compute_erp(space, a, b, gap, **weights):
    def compute_cell(i, j, diagonal, up, left):
        return min(diagonal + d[i, j], up + skip_a[i], left + skip_b[j])

    d = compute_point_distances(space, a, b, **weights)
    skip_a, skip_b = ([space.compute_distance(p, gap) for p in track] for track in (a, b))
    return fill_table(d, np.cumsum([0, *skip_b]), np.cumsum(skip_a), compute_cell)


def compute_cats(space, a, b, eps, tau=math.inf, **weights):
    scores = np.maximum(0, 1 - compute_point_distances(space, a, b, **weights) / eps)
    if tau < math.inf:
        scores *= np.array([[abs(p[2] - q[2]) <= tau for q in b] for p in a])
    return 1 - min(scores.max(axis=1).mean(), scores.max(axis=0).mean())


def compute_corridor(space, a, b, sigma, spread=0.15, end_weight=1.6):
    def compute_cost(p, start, end):
        u, nearest_point = space.find_nearest(p, start, end)
        v = 1 + 4 * u * (1 - u) * (spread * space.compute_distance(start, end) / sigma) ** 2
        return math.log(math.sqrt(v) * (1 + space.compute_distance(p, nearest_point) ** 2 / (v * sigma**2)))

    def compute_directed(points, lines):
        min_costs = [0] * len(lines)  # of the points so far, with the last on each segment
        for p in points:
            min_costs = [min(min_costs[: j + 1]) + compute_cost(p, *line) for j, line in enumerate(lines)]
        return min(min_costs) / len(points)

    def compute_anchors(track):
        points = [space.to_cartesian(p) for p in track]
        inner_count = max(len(track) - 2, 0)
        starts = [1 + inner_count * k // 6 for k in range(7)]
        runs = [points[i:j] or [points[min(i, len(track) - 1)]] for i, j in pairwise(starts)]
        return [points[0], *(np.mean(run, axis=0) for run in runs), points[-1]]

    def compute_mean_step(track):
        return sum(space.compute_distance(*line) for line in get_segments(track)) / max(len(track) - 1, 1)

    def compute_end_ratio(track, other):
        end, neighbor, other_end = map(space.to_cartesian, (track[0], track[:2][-1], other[0]))
        length = math.hypot(math.dist(end, neighbor), sigma)
        lateral = np.cross(neighbor - end, other_end - end) @ space.compute_vertical(end) / length
        return (math.dist(end, other_end) ** 2 + (100 * lateral) ** 2) / (2 * length) ** 2

    unit = 4 * sigma + min(compute_mean_step(a), compute_mean_step(b))
    distances = map(math.dist, compute_anchors(a), compute_anchors(b), strict=True)
    anchors = sum(min(1, d / unit) ** 2 for d in distances) / 8
    for p, q in ((a, b), (a[::-1], b[::-1])):
        anchors += math.log1p(compute_end_ratio(p, q) + compute_end_ratio(q, p)) / 16
        anchors += math.log(max(1, math.dist(space.to_cartesian(p[0]), space.to_cartesian(q[0])) / unit / 8))
    return (
        compute_directed(a, get_segments(b)) + compute_directed(b, get_segments(a))
    ) / 2 + end_weight * anchors


def compute_edwp(space, a, b):
    d = space.compute_distance
    a, b = (list(track) * 2 if len(track) == 1 else track for track in (a, b))
    length_sum = sum(d(*segment) for segment in get_segments(a) + get_segments(b))
    if not length_sum:
        return 2 * d(a[0], b[0])

    def compute_cost(p1, p2, q1, q2):
        return (d(p1, q1) + d(p2, q2)) * (d(p1, p2) + d(q1, q2))

    def project_point(p, start, end):
        return space.find_nearest(p, start, end)[1] if d(start, end) else p

    cells = {(0, 0): (0, 0, None, None)}
    for i in range(1, len(a)):
        for j in range(1, len(b)):
            base = cells.get((i - 1, j - 1), [math.inf])[0]
            match = base + compute_cost(a[i - 1], a[i], b[j - 1], b[j]), base, a[i - 1], b[j - 1]
            splits = []
            if i > 1:
                _, base, p, q = cells[i - 1, j]
                x = project_point(a[i - 1], q, b[j])
                base += compute_cost(p, a[i - 1], q, x)
                splits.append((base + compute_cost(a[i - 1], a[i], x, b[j]), base, a[i - 1], x))
            if j > 1:
                _, base, p, q = cells[i, j - 1]
                x = project_point(b[j - 1], p, a[i])
                base += compute_cost(p, x, q, b[j - 1])
                splits.append((base + compute_cost(x, a[i], b[j - 1], b[j]), base, x, b[j - 1]))
            cells[i, j] = min(
                [match, *splits[:: -1 if len(b) > len(a) else 1]], key=lambda compute_cell: compute_cell[0]
            )
    return cells[len(a) - 1, len(b) - 1][0] / length_sum


def find_free_interval(space, p, start, end, threshold):
    """Return the interval of a segment within `threshold` of `p`, by bisection from its nearest point."""

    def bisect_boundary(inside, outside):
        for _ in range(40):
            middle = (inside + outside) / 2
            is_inside = space.compute_distance(p, space.interpolate_point(start, end, middle)) <= threshold
            inside, outside = (middle, outside) if is_inside else (inside, middle)
        return inside

    u, nearest_point = space.find_nearest(p, start, end)
    if space.compute_distance(p, nearest_point) > threshold:
        return None
    return [
        edge if space.compute_distance(p, q) <= threshold else bisect_boundary(u, edge)
        for edge, q in enumerate([start, end])
    ]


def is_frechet_within(space, a, b, threshold):
    """Decide by Alt and Godau's procedure whether the continuous Fréchet distance is within `threshold`."""

    def compute_exit(free, opposite, adjacent):
        if free is None or (opposite is None and adjacent is None):
            return None
        earliest = free[0] if adjacent is not None else max(free[0], opposite)
        return earliest if earliest <= free[1] else None

    if max(space.compute_distance(a[0], b[0]), space.compute_distance(a[-1], b[-1])) > threshold:
        return False
    down, right = {(-1, 0): 0}, {(0, -1): 0}
    for i, p in enumerate(get_segments(a)):
        for j, q in enumerate(get_segments(b)):
            above, left = down.get((i - 1, j)), right.get((i, j - 1))
            down[i, j] = compute_exit(find_free_interval(space, p[1], *q, threshold), above, left)
            right[i, j] = compute_exit(find_free_interval(space, q[1], *p, threshold), left, above)
    return down[i, j] is not None or right[i, j] is not None


def simplify_by_angle(space, track, angle):
    directions, kept_indices = compute_headings(space, track), [0]
    for i in range(1, len(track) - 1):
        turn = (
            0
            if directions[i] is None
            else math.remainder(directions[i] - directions[kept_indices[-1]], math.tau)
        )
        if abs(math.degrees(turn)) > angle:
            kept_indices.append(i)
    return [track[i] for i in sorted({*kept_indices, len(track) - 1})]


def simplify_by_tolerance(space, track, tolerance):
    if len(track) < 3:
        return list(track)
    distances = [compute_line_distance(space, p, [track[0], track[-1]]) for p in track[1:-1]]
    if max(distances) <= tolerance:
        return [track[0], track[-1]]
    split = 1 + distances.index(max(distances))
    return (
        simplify_by_tolerance(space, track[: split + 1], tolerance)
        + simplify_by_tolerance(space, track[split:], tolerance)[1:]
    )


DISTANCE_FUNCTIONS = {
    "hausdorff": compute_hausdorff,
    "hausdorff_segment": compute_hausdorff_segment,
    "sspd": compute_sspd,
    "frechet": compute_frechet,
    "dtw": compute_dtw,
    "lcss": compute_lcss,
    "edr": compute_edr,
    "erp": compute_erp,
    "edwp": compute_edwp,
    "cats": compute_cats,
    "corridor": compute_corridor,
}
