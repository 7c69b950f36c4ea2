"""Runs a user's own method, which is a Python file. Nothing here is public."""
