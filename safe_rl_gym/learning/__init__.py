"""Narrowing the plants that remain possible, and watching that the true one is among them."""
