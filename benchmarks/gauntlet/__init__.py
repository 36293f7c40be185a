"""Tests the safety promise on thousands of generated plants. See docs/gauntlet.md."""
