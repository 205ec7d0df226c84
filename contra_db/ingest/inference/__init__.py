"""Inference of a source table's id, time and position columns. It runs only read-only queries.

There are two stages, so that a source is scanned once. Each reads a `TableProfile` and returns a frozen value
that includes its notes and the settings to store:

1. `column_mapping.infer_mapping` assigns the columns to roles, from their names, types and first rows.
2. After `query_builder` has written the scan, `time_parser`, `polylines` and `crs` determine from all scanned
   rows how the times and coordinates are encoded.
"""
