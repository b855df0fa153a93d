"""Measures FAISS on the folder that vectors-embed.py wrote: one thread, one query at a time, in CPU time.

    python vectors-faiss.py FOLDER
"""
import sys, time
import faiss, numpy as np

folder = sys.argv[1]
truth = np.fromfile(f"{folder}/truth.bin", "<i4").reshape(-1, 10)
queries = np.fromfile(f"{folder}/queries.bin", "<f4").reshape(len(truth), -1)
vectors = np.fromfile(f"{folder}/vectors.bin", "<f4").reshape(-1, queries.shape[1])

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
