"""Edits of a flow. One that would introduce an error raises UsageError and changes no file."""
