"""Versioned tables, in a Parquet store or a DuckDB store."""
