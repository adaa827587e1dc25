"""Presents a project to Dagster. No other package imports Dagster."""
