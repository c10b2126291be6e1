"""diastatic-malt's spellings."""

from malt.api.conversion import do_not_convert
from malt.core.converter import Feature
from malt.lang.directives import set_loop_options

__all__ = ["Feature", "do_not_convert", "set_loop_options"]
