"""Writes the data for vectors.ts, and measures FAISS on it: one thread, one query at a time, in CPU time.

    python vectors-faiss.py MODEL.safetensors FOLDER

The vectors are 100,000 rows of a BERT model's token table, scaled to length 1. The queries are 200 other rows.
"""
import json, sys, time
import faiss, numpy as np

model, folder = sys.argv[1:]
with open(model, "rb") as file:
    length = int.from_bytes(file.read(8), "little")
    entry = json.loads(file.read(length))["embeddings.word_embeddings.weight"]
table = np.memmap(model, "<f4", "r", 8 + length + entry["data_offsets"][0], tuple(entry["shape"]))
rows = table[np.random.default_rng(1).permutation(len(table))[:100_200]]
rows /= np.linalg.norm(rows, axis=1, keepdims=True)
queries, vectors = rows[:200], rows[200:]
truth = np.argsort(-queries @ vectors.T)[:, :10].astype("<i4")
for name, array in {"queries": queries, "vectors": vectors, "truth": truth}.items():
    array.tofile(f"{folder}/{name}.bin")

faiss.omp_set_num_threads(1)
dimensions = vectors.shape[1]

def report(name, search):
    seconds = []
    for _ in range(3):
        start = time.process_time()
        found = [search(query[None]) for query in queries]
        seconds.append(time.process_time() - start)
    recall = np.mean([len(set(a) & set(b)) for a, b in zip(found, truth)]) / 10
    print(f"{name}\trecall@10 {100 * recall:.1f}%\t{len(queries) / min(seconds):.0f} queries/s")

def rescored(candidates, query, by):
    return candidates[np.argsort(-by(candidates) @ query[0])[:10]]

scalar = faiss.IndexScalarQuantizer(dimensions, faiss.ScalarQuantizer.QT_8bit)
product = faiss.IndexPQ(dimensions, 48, 8)
for name, index in {"int8": scalar, "pq": product}.items():
    index.train(vectors if index is scalar else vectors[:10_000])
    index.add(vectors)
    report(name, lambda query: index.search(query, 10)[1][0])
report("pq, rescored", lambda query: rescored(product.search(query, 100)[1][0], query, vectors.__getitem__))

binary = faiss.IndexBinaryFlat(dimensions)
binary.add(np.packbits(vectors > 0, axis=1))
by_hamming = lambda query: binary.search(np.packbits(query > 0, axis=1), 100)[1][0]
report("binary", lambda query: rescored(by_hamming(query), query, lambda found: np.sign(vectors[found])))
report("binary, rescored", lambda query: rescored(by_hamming(query), query, vectors.__getitem__))
