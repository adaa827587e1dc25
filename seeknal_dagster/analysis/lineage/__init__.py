"""Column lineage: the input columns that each output column is computed from."""
