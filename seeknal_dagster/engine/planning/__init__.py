"""Fingerprints and run plans: which nodes must run, and why."""
