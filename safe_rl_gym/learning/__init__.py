"""Learning the prior's error: the Gaussian process, its own prior, and the watch on its predictions."""
