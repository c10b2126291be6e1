"""The public functions. They import the compiler only when they first need it."""
