"""The result of a clustering, with its settings and quality metrics."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from contra_db.ingest.report import format_count

SCHEMA = pa.schema({"traj_id": pa.string(), "cluster": pa.int64(), "is_medoid": pa.bool_()})

_METHOD_DESCRIPTIONS = {
    "routes": "Each cluster is a route: {min_size} or more trips that go the same way from start to end.",
    "peaks": "Each cluster is {min_size} or more trips more alike than those around; it may be broad.",
    "hdbscan": "Each cluster is {min_size} or more trips that stay apart from the rest; it may be broad.",
    "dbscan": "Each cluster is a chain of trips, each at most {within:.12g} from the next; it may be broad.",
    "kmedoids": "Each trip is with the nearest of {k} typical trips, however far that is.",
}


def format_headline(clusters: int, trips: int) -> str:
    cluster_text = format_count(clusters, "cluster", "clusters")
    return f"{cluster_text} in {format_count(trips, 'trajectory', 'trajectories')}"


@dataclass(frozen=True, repr=False)
class Clustering:
    """The result of `Database.clustering`. Printing it summarizes the clusters and the settings.

    Attributes
    ----------
    table : pyarrow.Table
        traj_id, cluster (-1 is noise) and is_medoid, ordered by id.
    clusters : pyarrow.Table
        cluster, size, medoid and spread, largest cluster first.
    settings : dict
        The keyword arguments that reproduce the result.
    chosen : frozenset of str
        The keys of `settings` that were inferred from the data.
    unit : str
        The unit of spread.
    silhouette : float or None
        The mean silhouette coefficient; None with fewer than two clusters.
    noise_share : float
        The fraction of trips that are noise.
    notes : tuple of str
        Excluded trips, and approximations that were used.
    """

    table: pa.Table
    clusters: pa.Table
    settings: dict[str, Any]
    chosen: frozenset[str]
    unit: str
    silhouette: float | None
    noise_share: float
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return "\n".join(
            [self._format_summary(), *self._describe_method(), *self._format_settings(), *self.notes]
        )

    def _format_summary(self) -> str:
        headline_text = format_headline(len(self.clusters), len(self.table))
        silhouette = "" if self.silhouette is None else f"; silhouette {self.silhouette:.3f}"
        return f"Found {headline_text}; {self.noise_share:.1%} noise{silhouette}."

    def _describe_method(self) -> list[str]:
        return (
            [_METHOD_DESCRIPTIONS[self.settings["method"]].format(**self.settings)]
            if len(self.clusters)
            else []
        )

    def _format_settings(self) -> list[str]:
        def format_setting(name: str, value: Any) -> str:
            explanation = {"measure": self.unit, "simplify_tolerance": "smaller bends are ignored"}.get(name)
            text = f"{value:.12g}" if isinstance(value, float) else value
            return f"{name} = {text}" + (f" ({explanation})" if explanation else "")

        lines: dict[str, list[str]] = {"Given": [], "Chosen": []}
        for name, value in self.settings.items():
            lines["Chosen" if name in self.chosen else "Given"].append(format_setting(name, value))
        return [f"{heading}: {', '.join(parts)}." for heading, parts in lines.items() if parts]
