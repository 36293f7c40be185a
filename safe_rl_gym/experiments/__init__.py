"""Running entrants on tasks, and keeping what happened."""
