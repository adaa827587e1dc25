"""Planning, computation, checking and commit of nodes, independent of Dagster."""
