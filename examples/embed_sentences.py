"""Rank sentences by their similarity to a query, with all-MiniLM-L6-v2 compiled from its ONNX file.

The first run downloads the model, 90 MB, from Hugging Face. From a clone:

    pip install ".[examples]"
    python examples/embed_sentences.py ["a query" "a sentence" "another" ...]
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tensorkiln as tk

MODEL = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256  # what the model was trained on

QUERY = "How do I make my neural network run faster?"
SENTENCES = [
    "The bread needs another ten minutes in the oven.",
    "A compiler can fuse operators to speed up deep-learning inference.",
    "She ran the marathon in under three hours.",
    "Quantised weights make a model smaller.",
    "The train to Lisbon leaves at noon.",
]


def tokenize(sentences):
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    encodings = tokenizer.encode_batch(sentences)
    return {
        "input_ids": np.array([each.ids for each in encodings], np.int64),
        "attention_mask": np.array([each.attention_mask for each in encodings], np.int64),
        "token_type_ids": np.array([each.type_ids for each in encodings], np.int64),
    }


def embed(engine, sentences):
    """A unit vector for each sentence: the direction of the mean of its tokens' states, padding left out."""
    feeds = tokenize(sentences)
    states = engine.run(feeds)["last_hidden_state"]
    totals = (states * feeds["attention_mask"][..., None]).sum(axis=1)
    return totals / np.linalg.norm(totals, axis=-1, keepdims=True)


def main():
    query, *sentences = sys.argv[1:] or [QUERY]
    sentences = sentences or SENTENCES
    engine = tk.compile(hf_hub_download(MODEL, "onnx/model.onnx"))
    vectors = embed(engine, [query, *sentences])
    print(query)
    for similarity, sentence in sorted(zip(vectors[1:] @ vectors[0], sentences, strict=True), reverse=True):
        print(f"  {similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
