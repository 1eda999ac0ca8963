"""Finds the daemon and calls it. Nothing here knows what a value means."""
