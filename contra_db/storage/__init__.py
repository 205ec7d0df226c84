"""All access to DuckDB: connections, named statements, settings and Arrow conversion."""
