"""Attaches to other packages as they are imported, provided that they look as expected."""
