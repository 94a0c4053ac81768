"""The workloads in JAX, as one jitted step with donated buffers.

Usage: jax_worker.py WORKLOAD DEVICE, where JAX_PLATFORMS has to name the device too.
"""

import itertools
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sizes import sizes_of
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

    rows, *widths = sizes_of("tiny").values()
    return layers(*widths), (normal(rows, widths[0]), normal(rows, widths[-1])), loss


def mlp() -> Workload:
    def loss(weights: Tree, batch: Tree) -> Array:
        return cross_entropy(perceptron(weights, batch[0], jax.nn.relu), batch[1])

    rows, *widths = sizes_of("mlp").values()
    return layers(*widths), (normal(rows, widths[0]), labels_of(widths[-1], rows)), loss


def labels_of(classes: int, *shape: int) -> Array:
    return jnp.asarray(random.integers(classes, size=shape))


def norm_weights(width: int) -> Tree:
    return jnp.ones(width), jnp.zeros(width)


def normalised(weights: Tree, x: Array, axes: tuple[int, ...]) -> Array:
    centred = x - x.mean(axes, keepdims=True)
    factor = jax.lax.rsqrt((centred**2).mean(axes, keepdims=True) + 1e-5)
    return centred * factor * weights[0] + weights[1]


def cnn() -> Workload:
    """Channels last. It keeps no running statistics, which only favours it."""

    def loss(weights: Tree, batch: Tree) -> Array:
        x = batch[0]
        for window, norm in weights[0]:
            layout = ("NHWC", "HWIO", "NHWC")
            x = jax.lax.conv_general_dilated(x, window, (1, 1), "SAME", dimension_numbers=layout)
            x = jax.nn.relu(normalised(norm, x, (0, 1, 2)))
            half = x.shape[1] // 2
            x = x[:, : 2 * half, : 2 * half].reshape(len(x), half, 2, half, 2, -1).max((2, 4))
        return cross_entropy(perceptron(weights[1], x.reshape(len(x), -1), jax.nn.relu), batch[1])

    rows, side, first, second, hidden, classes = sizes_of("cnn").values()
    stages = [(normal(3, 3, a, b) / 10, norm_weights(b)) for a, b in [(1, first), (first, second)]]
    head = layers(second * (side // 4) ** 2, hidden, classes)
    return (stages, head), (normal(rows, side, side, 1), labels_of(classes, rows)), loss


def gpt() -> Workload:
    rows, length, vocabulary, depth, head_count, head_width, inner = sizes_of("gpt").values()
    width = head_count * head_width

    def gelu(x: Array) -> Array:
        return jax.nn.gelu(x, approximate=False)

    def loss(weights: Tree, batch: Tree) -> Array:
        tokens, positions, blocks, last_norm, head = weights
        x = tokens[batch[0]] + positions
        for norm1, qkv, out, norm2, hidden in blocks:
            heads = perceptron(qkv, normalised(norm1, x, (-1,)), gelu).reshape(
                rows, length, -1, head_width
            )
            mixed = jax.nn.dot_product_attention(*jnp.split(heads, 3, 2), is_causal=True)
            x += perceptron(out, mixed.reshape(x.shape), gelu)
            x += perceptron(hidden, normalised(norm2, x, (-1,)), gelu)
        return cross_entropy(normalised(last_norm, x, (-1,)) @ head, batch[1])

    def block() -> Tree:
        attention = layers(width, 3 * width), layers(width, width)
        return norm_weights(width), *attention, norm_weights(width), layers(width, inner, width)

    blocks, head = [block() for _ in range(depth)], layers(width, vocabulary)[0][0]
    weights = normal(vocabulary, width), normal(length, width), blocks, norm_weights(width), head
    return weights, (labels_of(vocabulary, rows, length), labels_of(vocabulary, rows, length)), loss


def lstm() -> Workload:
    rows, steps, inputs, hidden, classes = sizes_of("lstm").values()

    def loss(weights: Tree, batch: Tree) -> Array:
        def turn(state: Tree, item: Array) -> tuple[Tree, None]:
            gates = perceptron(weights[0], jnp.concatenate([item, state[0]], 1), jnp.tanh)
            i, f, g, o = jnp.split(gates, 4, 1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        zeros = jnp.zeros((rows, hidden))
        (h, _), _ = jax.lax.scan(turn, (zeros, zeros), batch[0].swapaxes(0, 1))
        return cross_entropy(perceptron(weights[1], h, jnp.tanh), batch[1])

    weights = layers(inputs + hidden, 4 * hidden), layers(hidden, classes)
    return weights, (normal(rows, steps, inputs), labels_of(classes, rows)), loss


def pinn() -> Workload:
    def loss(weights: Tree, points: Array) -> Array:
        def u(points: Array) -> Array:
            return perceptron(weights, points, jnp.tanh)[:, 0]

        slopes = jax.grad(lambda points: u(points).sum())
        u_x, u_t = slopes(points).T
        u_xx = jax.grad(lambda points: slopes(points)[:, 0].sum())(points)[:, 0]
        return ((u_t + u(points) * u_x - 0.01 * u_xx) ** 2).mean()

    rows, *widths = sizes_of("pinn").values()
    return layers(2, *widths, 1), jnp.asarray(random.random((rows, 2)), jnp.float32), loss


def main() -> None:
    weights, batch, loss = {make.__name__: make for make in [tiny, mlp, cnn, gpt, lstm, pinn]}[
        sys.argv[1]
    ]()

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
