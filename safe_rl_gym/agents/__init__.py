"""Agents with Stable-Baselines3's `predict` and `learn`."""
