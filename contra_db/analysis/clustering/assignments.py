"""Cluster assignments read from a table, and the average line of each cluster."""

from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from contra_db import progress
from contra_db.analysis.clustering.dataset import replace_rows, sample_rows
from contra_db.analysis.clustering.persistence import read_saved_table
from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import map_ordered
from contra_db.errors import InputError
from contra_db.geometry.tracks import Flags, Floats, Ints, Tracks
from contra_db.storage import arrow
lazy from contra_db.analysis.clustering.loops import align_loops
lazy from contra_db.geometry.barycenter import compute_average_line

_MAX_AVERAGED_MEMBERS = 100  # per cluster; a larger sample barely changes the average line


class MemberSample(NamedTuple):
    tracks: Tracks  # a random subset of one cluster
    medoid: int | None  # index into `tracks`


class Assignments(NamedTuple):
    """The cluster label of each stored trip in an assignment table, in id order. Noise is negative."""

    positions: Ints
    clusters: Ints
    is_medoid: Flags

    @classmethod
    def from_table(cls, snapshot: Snapshot, clusters: Any, positions: Ints | None = None) -> Self:
        """Read a `Clustering`, a table or a saved table's name. `positions` restricts the trips."""
        table = read_saved_table(snapshot.store, clusters) if isinstance(clusters, str) else clusters
        table = getattr(table, "table", table)
        try:
            table = table if isinstance(table, pa.Table) else pa.table(table)
            ids = table["traj_id"].cast(pa.string())
            labels = arrow.to_numpy(table["cluster"].cast(pa.int64()), -1)
            is_medoid = np.zeros(len(ids), np.bool_)
            if "is_medoid" in table.schema.names:
                is_medoid = arrow.to_numpy(table["is_medoid"].cast(pa.int8())) > 0
        except KeyError, TypeError, ValueError, pa.ArrowException:
            raise InputError(
                "`clusters` needs the columns traj_id and cluster, an integer; pass a result of `cluster`."
            ) from None
        positions = (
            snapshot.sort_positions_by_id(snapshot.evaluate_filter(None)) if positions is None else positions
        )
        rows = arrow.to_numpy(
            pc.index_in(snapshot.get_ids(positions), value_set=arrow.combine_chunks(ids)), -1
        )
        is_listed = rows >= 0
        return cls(positions[is_listed], labels[rows[is_listed]], is_medoid[rows[is_listed]])

    def list_labels(self) -> Ints:
        """Return the distinct cluster labels in ascending order, without noise."""
        return np.unique(self.clusters[self.clusters >= 0])

    def sample_members(self, snapshot: Snapshot, labels: Ints) -> list[MemberSample]:
        """Return a seeded sample of each cluster in `labels`. It includes the medoid, where loops start."""
        order = np.argsort(self.clusters, kind="stable")
        starts, ends = (self.clusters[order].searchsorted(labels, side) for side in ("left", "right"))
        groups = [order[start:end] for start, end in zip(starts, ends, strict=True)]
        groups = [
            np.union1d(sample_rows(rows, _MAX_AVERAGED_MEMBERS), rows[self.is_medoid[rows]][:1])
            for rows in groups
        ]
        positions = self.positions[np.concatenate([order[:0], *groups])]
        tracks, samples, start = snapshot.fetch_tracks(snapshot.get_ids(positions).to_pylist()), [], 0
        for rows in groups:
            medoid = int(self.is_medoid[rows].argmax()) if self.is_medoid[rows].any() else None
            members = tracks.take(np.arange(start, start + len(rows)))
            loop_rows, loops = align_loops(members, medoid)
            samples.append(
                MemberSample(replace_rows(members, loop_rows, loops) if len(loops) else members, medoid)
            )
            start += len(rows)
        return samples

    def compute_average_lines(self, snapshot: Snapshot) -> Tracks:
        """Return one line for each distinct label, in ascending order."""
        samples = self.sample_members(snapshot, self.list_labels())
        lines: list[Floats] = []
        with progress.track_task("Averaging routes", len(samples)) as advance:
            for line in map_ordered(
                lambda member_sample: compute_average_line(member_sample.tracks, member_sample.medoid),
                samples,
            ):
                lines.append(line)
                advance(1)
        return Tracks.from_arrays(lines, snapshot.settings.planar)
