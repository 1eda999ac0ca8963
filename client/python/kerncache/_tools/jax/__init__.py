"""The plug-in for JAX."""
