"""The `seeknal-dagster` command."""
