"""Arrays, fast calls into CasADi, and the QP solver. Nothing here knows about control."""
