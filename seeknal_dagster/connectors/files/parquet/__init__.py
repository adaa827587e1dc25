"""Parquet files, including those whose schemas differ."""
