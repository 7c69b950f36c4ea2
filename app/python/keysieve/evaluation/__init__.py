"""Judges a whole model under a method. tasks.py is the way in."""
