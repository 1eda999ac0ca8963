"""The plug-in for CuTe DSL, in two layers.

`lowering.py` serves any kernel once it has been traced. `tracing.py` skips the tracing too, for the
libraries in `libraries.py`.
"""
