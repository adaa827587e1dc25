"""Nodes as Dagster assets: specs, steps, metadata and IO managers."""
