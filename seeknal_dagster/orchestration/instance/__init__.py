"""A project's Dagster instance: its settings, event log and run config secrets."""
