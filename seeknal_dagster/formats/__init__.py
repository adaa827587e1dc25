"""Readers that convert a project's files to graph nodes without running user code."""
