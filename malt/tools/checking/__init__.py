"""`malt check`: runs a script once, and then tries compiling the functions that it called."""
