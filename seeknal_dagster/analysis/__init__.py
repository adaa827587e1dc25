"""Column lineage and definition diffs."""
