"""Pydantic models of the settings that several node kinds share, and their validation."""
