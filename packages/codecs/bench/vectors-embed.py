"""Writes the data for vectors-faiss.py and vectors.ts: embeddings of 100,000 phrases of a text, and of 200 more as queries.

    python vectors-embed.py TEXT FOLDER

A phrase is four words in a row, within a clause. The model is all-MiniLM-L6-v2, in its 8-bit ONNX form.
"""
import re, sys
import numpy as np, onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL, WORDS, QUERIES, COUNT, BATCH = "Xenova/all-MiniLM-L6-v2", 4, 200, 100_200, 64
text, folder = sys.argv[1:]
clauses = [clause.split() for clause in re.findall(r"[a-z\s]+", open(text, errors="ignore").read().lower())]
phrases = sorted({" ".join(words[at : at + WORDS]) for words in clauses for at in range(0, len(words) - WORDS + 1, WORDS)})
assert len(phrases) >= COUNT, f"The text has only {len(phrases)} phrases."
phrases = [phrases[index] for index in np.random.default_rng(1).permutation(len(phrases))[:COUNT]]

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.no_padding()
ids = [tokenizer.encode(phrase).ids for phrase in phrases]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model_quantized.onnx"), options)
rows = np.zeros((COUNT, 384), "<f4")
for length in set(map(len, ids)):
    alike = [index for index, each in enumerate(ids) if len(each) == length]
    for start in range(0, len(alike), BATCH):
        batch = alike[start : start + BATCH]
        tokens = np.array([ids[index] for index in batch])
        inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
        rows[batch] = session.run(None, inputs)[0].mean(axis=1)

rows /= np.linalg.norm(rows, axis=1, keepdims=True)
queries, vectors = rows[:QUERIES], rows[QUERIES:]
truth = np.argsort(-queries @ vectors.T)[:, :10].astype("<i4")
for name, array in {"queries": queries, "vectors": vectors, "truth": truth}.items():
    array.tofile(f"{folder}/{name}.bin")
