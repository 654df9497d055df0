"""Build a small transformer from operators, compile it once, and race it against NumPy."""

import timeit

import numpy as np

import tensorkiln as tk
from tensorkiln import ops

VOCABULARY, WIDTH, HEADS, LAYERS = 1000, 256, 4, 4
HEAD_WIDTH = WIDTH // HEADS

generator = np.random.default_rng(0)


def weight(rows, columns):
    return generator.standard_normal((rows, columns), np.float32) / rows**0.5


EMBEDDINGS = weight(VOCABULARY, WIDTH)
WEIGHTS = [
    [*(weight(WIDTH, WIDTH) for _ in range(4)), weight(WIDTH, 4 * WIDTH), weight(4 * WIDTH, WIDTH)]
    for _ in range(LAYERS)
]


# The operators have the Array API's names, so one definition serves both: `xp` is `ops` or `np`.


def layer_norm(xp, x):
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + 1e-5)


def softmax(xp, x):
    weights = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return weights / xp.sum(weights, axis=-1, keepdims=True)


def gelu(xp, x):
    return 0.5 * x * (1 + xp.tanh(0.7978846 * (x + 0.044715 * x * x * x)))


def attention(xp, x, query, key, value):
    batch, length, _ = x.shape
    q, k, v = (
        xp.permute_dims(xp.reshape(x @ each, (batch, length, HEADS, HEAD_WIDTH)), (0, 2, 1, 3))
        for each in (query, key, value)
    )
    scores = q @ k.mT * HEAD_WIDTH**-0.5
    weights = softmax(np, scores) if xp is np else ops.softmax(scores, axis=-1)
    return xp.reshape(xp.permute_dims(weights @ v, (0, 2, 1, 3)), x.shape)


def transformer(xp, tokens):
    x = xp.take(EMBEDDINGS, tokens, axis=0)
    for query, key, value, mix, up, down in WEIGHTS:
        x = x + attention(xp, layer_norm(xp, x), query, key, value) @ mix
        x = x + gelu(xp, layer_norm(xp, x) @ up) @ down
    return layer_norm(xp, x)


def milliseconds(function, *arguments):
    return 1000 * np.median(timeit.repeat(lambda: function(*arguments), number=1, repeat=9))


def main():
    tokens = tk.input("tokens", ("batch", "length"), "int64")
    graph = tk.Graph(inputs=[tokens], outputs={"states": transformer(ops, tokens)})
    engine = tk.compile(graph)
    print(f"{engine}\n\n{len(graph.nodes)} nodes became {len(engine.kernels)} kernels:")
    for kernel in engine.kernels:
        operations = " ".join(dict.fromkeys(kernel.operations)) or "copy"
        print(f"  {kernel.launches:2} x {kernel.kind:12} {operations}")

    batches = [generator.integers(VOCABULARY, size=shape) for shape in [(1, 16), (1, 128), (4, 77)]]
    # All of one side first, because NumPy's threads keep spinning for a while after it returns.
    ours = [milliseconds(engine, batch) for batch in batches]
    print("\nThe same engine at three sizes:")
    for batch, time in zip(batches, ours, strict=True):
        error = np.abs(engine(batch) - transformer(np, batch)).max()
        if not error < 1e-3:
            raise SystemExit(f"the engine and NumPy differ by {error}")
        times = f"tensorkiln {time:6.2f} ms   NumPy {milliseconds(transformer, np, batch):6.2f} ms"
        print(f"  {batch.shape!s:9} {times}   largest difference {error:.0e}")


if __name__ == "__main__":
    main()
