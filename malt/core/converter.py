"""The options of a conversion."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass, replace


class Feature(enum.Enum):
    """`LISTS` and `BUILTIN_FUNCTIONS` reach a framework's operators. The others change nothing."""

    ALL = "ALL"
    ASSERT_STATEMENTS = "ASSERT_STATEMENTS"
    AUTO_CONTROL_DEPS = "AUTO_CONTROL_DEPS"
    BUILTIN_FUNCTIONS = "BUILTIN_FUNCTIONS"
    EQUALITY_OPERATORS = "EQUALITY_OPERATORS"
    LISTS = "LISTS"
    NAME_SCOPES = "NAME_SCOPES"


@dataclass(unsafe_hash=True)
class ConversionOptions:
    recursive: bool = False
    user_requested: bool = False
    internal_convert_user_code: bool = True
    optional_features: Feature | Iterable[Feature] | None = Feature.ALL

    def __post_init__(self) -> None:
        given = self.optional_features or ()
        self._features = frozenset([given] if isinstance(given, Feature) else given)
        self.optional_features = self._features

    def uses(self, feature: Feature) -> bool:
        return not self._features.isdisjoint([feature, Feature.ALL])

    def call_options(self) -> ConversionOptions:
        """Those for the functions that converted code calls."""
        return replace(self, user_requested=False, internal_convert_user_code=self.recursive)


STANDARD_OPTIONS = ConversionOptions(recursive=True, optional_features=None)


@dataclass
class ProgramContext:
    options: ConversionOptions
    autograph_module: object = None
