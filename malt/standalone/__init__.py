"""Builds a function ahead of time, into a file that needs no Python.

`interface` traces it into the shape of a C function, `wrapper` and `header` write that function
and its declaration, and `toolchain` links. All but an executable's `main` is one LLVM module.
"""
