"""Translate a node's new commit into writes to its `materializations`."""
