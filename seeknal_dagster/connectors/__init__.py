"""Clients for external systems, one subpackage each. `registry` lists the database types."""
