"""Telling users what was derived, why a problem is refused, and why a plant does not move."""
