"""The functions that the pickles beside this file refer to."""

import malt


@malt.compile(static_argnames="power")
def by_name(x, power=2):
    return x**power


def plain(x):
    return 3.0 * x * x
