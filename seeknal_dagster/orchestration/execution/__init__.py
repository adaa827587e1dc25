"""What exists during a Dagster run: its options, resource, executor and logs."""
