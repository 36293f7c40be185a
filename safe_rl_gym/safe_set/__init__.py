"""Backup controllers and their safe sets. They come from the declaration alone, never from learned data."""
