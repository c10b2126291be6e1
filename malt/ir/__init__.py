"""malt's dialect of jaxpr: its types and primitives, and the means to build and walk it."""
