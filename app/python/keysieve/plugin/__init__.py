"""Puts keysieve's methods inside a transformers model. Nothing here is public."""
