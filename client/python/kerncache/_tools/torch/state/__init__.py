"""Torch's own state, an input of every compile: its settings, and a job's changes to it."""
