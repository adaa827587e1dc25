"""Creates, validates and applies drafts, and renders the files of a new project."""
