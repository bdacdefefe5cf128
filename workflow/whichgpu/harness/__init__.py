"""Starts processes and ranks, and owns the clock."""
