"""The inputs of package resolution: constraints, lock files and path dependencies."""
