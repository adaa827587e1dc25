"""Readers of source files, one subpackage per format, and the type inference that they share."""
