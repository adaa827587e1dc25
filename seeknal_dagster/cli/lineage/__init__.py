"""Renders lineage as a text tree or as an HTML page."""
