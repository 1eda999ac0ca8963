"""Records what a value depends on while it is made, and observes the same facts in a reader.

A fact has a name that holds in any process, such as "global helpers:SLOPE" or "header cuda.h", and
a digest. No name holds an absolute path unless the source did, so a moved checkout still hits.
"""
