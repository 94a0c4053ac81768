"""The workloads in JAX, as one jitted step with donated buffers. Usage: jax_worker.py WORKLOAD"""

import itertools
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from worker import RATE, serve

Tree = Any
Workload = tuple[Tree, Tree, Callable[[Tree, Tree], Array]]

random = np.random.default_rng(0)


def normal(*shape: int) -> Array:
    return jnp.asarray(random.standard_normal(shape), jnp.float32)


def layers(*widths: int) -> Tree:
    def uniform(inputs: int, *shape: int) -> Array:
        return jnp.asarray(random.uniform(-1, 1, shape) / inputs**0.5, jnp.float32)

    return [(uniform(a, a, b), uniform(a, b)) for a, b in itertools.pairwise(widths)]


def perceptron(weights: Tree, x: Array, activation: Callable[[Array], Array]) -> Array:
    for weight, bias in weights[:-1]:
        x = activation(x @ weight + bias)
    return x @ weights[-1][0] + weights[-1][1]


def cross_entropy(logits: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def tiny() -> Workload:
    def loss(weights: Tree, batch: Tree) -> Array:
        return ((perceptron(weights, batch[0], jnp.tanh) - batch[1]) ** 2).mean()

    return layers(16, 64, 64, 4), (normal(32, 16), normal(32, 4)), loss


def mlp() -> Workload:
    def loss(weights: Tree, batch: Tree) -> Array:
        return cross_entropy(perceptron(weights, batch[0], jax.nn.relu), batch[1])

    labels = jnp.asarray(random.integers(10, size=128))
    return layers(784, 512, 512, 10), (normal(128, 784), labels), loss


def main() -> None:
    weights, batch, loss = {"tiny": tiny, "mlp": mlp}[sys.argv[1]]()

    def step(state: Tree, batch: Tree) -> tuple[Tree, Array]:
        weights, means, squares, count = state
        value, gradients = jax.value_and_grad(loss)(weights, batch)
        count += 1
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
        squares = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, squares, gradients)
        size, scale = RATE / (1 - 0.9**count), jax.lax.rsqrt(1 - 0.999**count)
        weights = jax.tree.map(
            lambda w, m, s: w - size * m / (jnp.sqrt(s) * scale + 1e-8), weights, means, squares
        )
        return (weights, means, squares, count), value

    jitted = jax.jit(step, donate_argnums=0)
    moments = [jax.tree.map(jnp.zeros_like, weights) for _ in range(2)]
    state = (weights, *moments, jnp.zeros((), jnp.float32))

    def steps(count: int) -> None:
        nonlocal state
        for _ in range(count):
            state, value = jitted(state, batch)
        value.block_until_ready()

    serve(jax.__version__, steps)


if __name__ == "__main__":
    main()
