"""Train a small network to tell spirals apart. One engine is the whole step: forward, backward, Adam."""

import itertools

import numpy as np

import tensorkiln as tk
from tensorkiln import ops

CLASSES, BATCH, STEPS = 3, 128, 1000
WIDTHS = (2, 64, 64, CLASSES)
RATE, MEAN_DECAY, SQUARE_DECAY = 0.01, 0.9, 0.999

generator = np.random.default_rng(0)


def spirals(count):
    labels, radii = generator.integers(CLASSES, size=count), generator.uniform(0.1, 1, count)
    angles = 2 * np.pi * (labels / CLASSES + radii) + generator.normal(0, 0.2, count)
    return np.stack([radii * np.cos(angles), radii * np.sin(angles)], 1).astype(np.float32), labels


def initial_weights():
    weights = {}
    for layer, (rows, columns) in enumerate(itertools.pairwise(WIDTHS)):
        weights[f"matrix{layer}"] = generator.standard_normal((rows, columns), np.float32) * (2 / rows) ** 0.5
        weights[f"bias{layer}"] = np.zeros(columns, np.float32)
    return weights


def network(weights, x):
    for layer in range(len(WIDTHS) - 1):
        x = (ops.relu(x) if layer else x) @ weights[f"matrix{layer}"] + weights[f"bias{layer}"]
    return x


def compile_step(state, weight_names):
    """An engine that returns a batch's loss, and overwrites the arrays of `state` with their next values."""
    old = {name: tk.input(name, array.shape, array.dtype) for name, array in state.items()}
    points, labels = tk.input("points", ("batch", 2)), tk.input("labels", ("batch",), "int64")
    weights = {name: old[name] for name in weight_names}

    scores = ops.log_softmax(network(weights, points))
    loss = -ops.mean(ops.sum(scores * ops.one_hot(labels, CLASSES), axis=1))

    steps = old["steps"] + 1
    rate = RATE * ops.sqrt(1 - SQUARE_DECAY**steps) / (1 - MEAN_DECAY**steps)
    updates = {old["steps"]: steps}
    for name, gradient in tk.grad(loss, weights).items():
        mean, square = old[f"{name}.mean"], old[f"{name}.square"]
        updates[mean] = MEAN_DECAY * mean + (1 - MEAN_DECAY) * gradient
        updates[square] = SQUARE_DECAY * square + (1 - SQUARE_DECAY) * gradient**2
        updates[old[name]] = old[name] - rate * updates[mean] / (ops.sqrt(updates[square]) + 1e-8)
    return tk.compile(tk.Graph([points, labels, *old.values()], {"loss": loss}, updates=updates))


def main():
    weights = initial_weights()
    moments = {
        f"{name}.{kind}": np.zeros_like(weights[name]) for name in weights for kind in ("mean", "square")
    }
    state = {**weights, **moments, "steps": np.zeros((), np.float32)}
    step = compile_step(state, list(weights))
    print(f"one step is {len(step.kernels)} kernels")

    for number in range(STEPS + 1):
        points, labels = spirals(BATCH)
        loss = step.run({"points": points, "labels": labels, **state})["loss"]
        if number % 200 == 0:
            print(f"step {number:4}: loss {loss:.4f}")

    points, labels = spirals(2000)
    guesses = tk.jit(network)(weights, points).argmax(axis=1)
    print(f"accuracy on new points: {np.mean(guesses == labels):.1%}")


if __name__ == "__main__":
    main()
