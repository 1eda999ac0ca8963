"""A module or a folder for each tool whose results are cached, and what several of them share."""
