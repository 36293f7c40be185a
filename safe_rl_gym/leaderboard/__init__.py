"""Ranking results by safety, then cost, and showing them."""
