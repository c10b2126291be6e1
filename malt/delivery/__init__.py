"""All that Python does during a call of compiled code. None of it needs the compiler.

A recipe is a `functools.partial` of one of these functions, and never a closure of the tracer's, so
that it can be stored on disk with the code.
"""
