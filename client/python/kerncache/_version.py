"""The one place that states the release. CMake and both pyproject.toml read it."""

__version__ = "0.2.0"
