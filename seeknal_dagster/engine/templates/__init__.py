"""Bind a SQL template to one run's values, resolve its paths, and restrict what its SQL reaches."""
