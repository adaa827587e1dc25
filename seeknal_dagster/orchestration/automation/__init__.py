"""Schedules, sensors and failure alerts."""
