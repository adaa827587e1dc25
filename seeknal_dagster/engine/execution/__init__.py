"""Computation and commit of nodes."""
