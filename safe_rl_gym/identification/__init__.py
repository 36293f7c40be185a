"""From a log of steps to a declaration: a fitted model, a bound on its error, and the region in which that holds."""
