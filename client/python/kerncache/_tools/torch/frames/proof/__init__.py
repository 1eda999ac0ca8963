"""Compares a stored frame with a live one: its guards, and the objects that they lead to."""
