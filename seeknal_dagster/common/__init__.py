"""Errors and diagnostics, secret masking, hashing, atomic writes and locks."""
