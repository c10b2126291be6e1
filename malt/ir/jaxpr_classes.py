"""JAX's classes of jaxprs. The stub beside this file gives their fields malt's own types."""

from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

__all__ = ["Jaxpr", "JaxprEqn", "Literal", "Var"]
