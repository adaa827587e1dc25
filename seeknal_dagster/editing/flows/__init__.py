"""Changes to a flow's files: edits, imports and merges."""
