"""What the user declares about the plant, and the equilibria and scales that follow from it."""
