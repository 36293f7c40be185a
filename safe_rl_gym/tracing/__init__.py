"""From the NumPy code that users write to CasADi graphs."""
