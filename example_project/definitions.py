"""For `dagster dev -w workspace.yaml`. The `seeknal-dagster` command does not need this file."""

from pathlib import Path

from seeknal_dagster import load_definitions

defs = load_definitions(Path(__file__).parent)
