"""The server process behind the `dev` command."""
