"""Traces columns through SQL, on the syntax tree from DuckDB's parser."""
