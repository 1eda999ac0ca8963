"""Serves the frames that Dynamo has traced, where it can prove that tracing would give the same.

`lookup.py` has the main path, and `search.py` finds the stored variants or waits for one. At a
miss, `trace.py` notes what Dynamo does, and `stored.py` turns that into a value. At a hit,
`proof` checks it, and `result.py` installs it.
"""
