"""A full scan, against which the indexed searches are checked."""

import contra_db
from tests.support.factories import execute_sql, make_fixes


def scan_neighbors(db, tracks, query, k=10, within=None, measure="contra", candidate_ids=None, **options):
    """Return the expected rows of `db.similar`, computed with `cdist`. `candidate_ids` restricts the ids."""
    info, is_id = db.info(), isinstance(query, str)
    grid = {name: info[name] for name in ("planar", "cell_size", "kernel")}
    points = tracks[query] if is_id else query
    distances = contra_db.cdist([points], list(tracks.values()), measure=measure, **grid, **options)[0]
    eligible = set(tracks if candidate_ids is None else candidate_ids) - ({query} if is_id else set())
    if measure == "contra":  # only trips that share a cell with the query
        db._connection.register("query", make_fixes({"q": points}).rename_columns(["traj_id", "x", "y"]))
        sql = "SELECT DISTINCT c.traj_id FROM contra_cells c JOIN contra_features('query') USING (cell_id)"
        eligible &= {traj_id for (traj_id,) in execute_sql(db, sql)}
    matches = sorted(
        (distance, traj_id)
        for traj_id, distance in zip(tracks, distances, strict=True)
        if traj_id in eligible and (within is None or distance <= within)
    )
    return [(traj_id, distance, rank) for rank, (distance, traj_id) in enumerate(matches[:k], 1)]
