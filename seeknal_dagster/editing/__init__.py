"""Changes to a project's files: drafts, flow edits, merges, archives and git."""
