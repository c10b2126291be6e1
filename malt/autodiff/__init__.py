"""Differentiates the IR of a traced function, in the trace that calls for the derivative.

`capture` traces the function into a closed jaxpr and fuses it. `forward` then emits it with
tangents, or `reverse` builds its reverse sweep and `recording` emits it with the tape that this
sweep asked for. What they emit is ordinary IR, so it can be differentiated again.
"""
