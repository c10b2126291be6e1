"""Small programs, each of a kind of fault that users of similar compilers have reported."""
