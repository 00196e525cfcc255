"""graphkt's side of one job of speed_recurrent.py. A warm-up run excludes imports from the
timing. As for the peers, a student's first answer is not scored."""

import json
import sys

import pandas as pd
from peers.measure import measure_usage, print_result
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import graphkt as kt

kt.set_verbose(False)
job = json.loads(sys.argv[2])
frame = pd.read_csv(sys.argv[1], dtype={"skills": str})
part = frame.pop("part")
train, test = (kt.read_log(frame[part == name]) for name in ("train", "scored"))
settings = {name: job[name] for name in ("dim", "layers", "lr", "batch_size") if name in job}
model = kt.models.create(job["work"], max_epochs=job["epochs"], validation=0, **settings)
clone(model).set_params(max_epochs=1).fit(train.sample(2000))
with measure_usage(job["epochs"]) as usage:
    model.fit(train)
is_scored = test.position > 0
print_result(
    usage, auc=roc_auc_score(test.correct[is_scored], model.probabilities(test)[is_scored])
)
