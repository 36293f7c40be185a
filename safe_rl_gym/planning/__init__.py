"""Proposing plans. Nothing here is trusted."""
