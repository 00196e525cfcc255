"""Table 1 of "Deep Factorization Machines for Knowledge Tracing" (Vie, 2018), and our ensemble."""

import argparse
import time

import pandas as pd

import graphkt as kt
from graphkt.datasets.slam_format import NOISY

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a track's archive, or its unpacked directory")
parser.add_argument("--track", choices=["en_es", "es_en", "fr_en"])
arguments = parser.parse_args()

try:
    slam = kt.datasets.SLAM(path=arguments.data, track=arguments.track)
except kt.DataError as error:
    raise SystemExit(f"error: {error}") from None

# If the test split has a key file, it is scored and dev is the validation split. Otherwise, dev is
# scored.
labelled_splits = [split for split in (slam.dev, slam.test) if split is not None and split.labelled]
if not labelled_splits:
    raise SystemExit("error: neither the dev nor the test split has a key file to score against")
*validation_splits, test = labelled_splits

fundamental_features = slam.train.default_features
models = {
    "IRT + attempts": kt.FM(["student", "question", "attempts(question)"], rank=0, link="logit"),
    "Basic IRT": kt.FM(["student", "question"], rank=0, link="logit"),
    "LR baseline": kt.FM(rank=0, link="logit"),
    "Vanilla FM": kt.FM(),
    "DeepFM*": kt.DeepFM([*fundamental_features, *NOISY, "number(time)", "number(days)"]),
    "DeepFM": kt.DeepFM(),
    "SLAMEnsemble": kt.SLAMEnsemble(),
}
results = {}
for name, model in models.items():
    start_time = time.perf_counter()
    predictions = model.fit(slam.train, *validation_splits).predict(test)
    metrics = kt.slam.task_metrics(
        predictions["correct"].to_numpy(), predictions["probability"].to_numpy()
    )
    results[name] = [*metrics.values(), round(time.perf_counter() - start_time, 1)]

print(test)
print(
    pd.DataFrame.from_dict(results, "index", columns=["ACC", "AUC", "NLL", "F1", "seconds"]).round(
        3
    )
)
