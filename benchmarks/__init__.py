"""Time seeknal-dagster against its peers. Run `python -m benchmarks --help`."""
