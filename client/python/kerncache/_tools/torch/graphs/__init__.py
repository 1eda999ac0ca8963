"""Backs Inductor's remote caches of FX graphs and of AOTAutograd's results."""
