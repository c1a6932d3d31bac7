"""Quantizes a sentence encoder, and prints its speed and error against float.

Needs `pip install '.[torch]' sentence-transformers`, and downloads the model on first use.
"""

import functools
import statistics
import timeit

from sentence_transformers import SentenceTransformer

import pestle.torch

SUBJECTS = ["The cook", "A tired student", "My neighbour's dog", "The city council"]
ACTIONS = ["waited for", "complained about", "could not find", "wrote a long letter about"]
OBJECTS = ["the last train home", "a bowl of soup", "the new bridge", "yesterday's newspaper"]
sentences = [f"{who} {did} {what}." for who in SUBJECTS for did in ACTIONS for what in OBJECTS]

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
models = {"float32": model, "Pestle int8": pestle.torch.quantize(model)}

reference = model.encode(sentences)
print(f"{len(sentences)} sentences on {pestle.cpu_name()}, {pestle.isa()}")
for name, encoder in models.items():
    encode = functools.partial(encoder.encode, sentences)
    cosine = (encode() * reference).sum(axis=1).mean()
    seconds = statistics.median(timeit.repeat(encode, number=1, repeat=9))
    print(f"{name:12} {seconds * 1000:7.1f} ms   mean cosine to float32 {cosine:.5f}")
