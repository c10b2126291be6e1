"""diastatic-malt's spellings."""

import enum

from malt.api.conversion import do_not_convert

__all__ = ["Feature", "do_not_convert"]


class Feature(enum.Enum):
    """Accepted as optional features. malt always rewrites all that it can."""

    ALL = "ALL"
    ASSERT_STATEMENTS = "ASSERT_STATEMENTS"
    AUTO_CONTROL_DEPS = "AUTO_CONTROL_DEPS"
    BUILTIN_FUNCTIONS = "BUILTIN_FUNCTIONS"
    EQUALITY_OPERATORS = "EQUALITY_OPERATORS"
    LISTS = "LISTS"
    NAME_SCOPES = "NAME_SCOPES"
