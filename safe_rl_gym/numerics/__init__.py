"""Arrays, native code, enclosures and the QP solver. Nothing here knows about control."""
