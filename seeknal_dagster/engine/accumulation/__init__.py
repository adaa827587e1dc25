"""The rules and guards for tables that are appended to or merged."""
