"""The clustering request."""

from dataclasses import dataclass, replace

from contra_db.analysis.clustering.config import METHODS, ClusterConfig  # noqa: F401
from contra_db.analysis.clustering.result import SCHEMA, Clustering
from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import Tracks
from contra_db.queries.request import Result
lazy from contra_db.analysis.clustering.assignments import Assignments
lazy from contra_db.analysis.clustering.pipeline import run_clustering
lazy from contra_db.export.geoarrow import append_geometry


@dataclass(frozen=True, kw_only=True)
class Cluster(ClusterConfig):
    schema = SCHEMA

    geometry: bool = False

    def execute(self, snapshot: Snapshot) -> Result[Clustering]:
        clustering = run_clustering(snapshot, self)
        table = clustering.table

        def fetch_tracks() -> Tracks:
            return snapshot.fetch_tracks(table["traj_id"].to_pylist())

        if self.geometry:
            lines = Assignments.from_table(snapshot, table).compute_average_lines(snapshot)
            trips = append_geometry(table, fetch_tracks(), snapshot.settings)
            clusters = append_geometry(clustering.clusters, lines, snapshot.settings)
            clustering = replace(clustering, table=trips, clusters=clusters)
        return Result(table, fetch_tracks, clustering)
