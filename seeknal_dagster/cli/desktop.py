"""Detects a graphical session."""

import os
import sys


def has_desktop() -> bool:
    """Return whether a graphical browser can open. A text browser would take over the terminal."""
    variables = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    return sys.platform == "darwin" or any(map(os.environ.get, variables))
