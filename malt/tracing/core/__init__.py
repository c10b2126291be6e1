"""The trace in progress, and its stand-ins for scalars and arrays."""
