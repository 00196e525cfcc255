"""From a raw file to a test AUC: pre-train PEBG on the graph, then train DKT on its embeddings."""

import argparse
import time

start_time = time.perf_counter()

import graphkt as kt  # noqa: E402

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--data", help="your copy of ASSIST09, or 'simulated'; by default it is downloaded"
)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

try:
    if arguments.data == "simulated":
        dataset = kt.datasets.Simulated()
    else:
        dataset = kt.datasets.ASSIST09(path=arguments.data)
except kt.DataError as error:
    raise SystemExit(
        f"error: {error}\nTo try this without any file, pass --data simulated."
    ) from None
print(dataset.log)
print(dataset[0], flush=True)

train, test = dataset.log.split(test=dataset.test_students or 0.2, seed=arguments.seed)
model = kt.DKT(kt.PEBG(), seed=arguments.seed).fit(train)
print(kt.evaluate(model, test))
print(f"{time.perf_counter() - start_time:.0f} s in total")
