"""Measures which GPU machine finishes a job cheapest, and whether a machine is healthy."""

__version__ = "0.1.0"
