"""A `while` loop whose length depends on the data, compiled whole, prints included."""

import jax.numpy as jnp
import numpy as np

import malt


@malt.compile(autograph=True)
def iterative_layer(weights, inputs, threshold):
    x = inputs
    while jnp.mean(x) > threshold:
        x = jnp.sin(jnp.dot(weights, x))
        malt.debug.print("x={x}", x=x)
    return x


if __name__ == "__main__":
    weights = np.array([[0.5, 0.2], [0.1, 0.6]])
    print("result:", iterative_layer(weights, np.ones(2), 0.2))
