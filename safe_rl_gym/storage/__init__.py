"""Saved agents and filters."""
