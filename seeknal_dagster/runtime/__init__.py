"""The code that runs in a node's own environment, which may be Python 3.9 with old libraries.

It is loaded there under another name, so its imports are relative and stay within this package.
"""
