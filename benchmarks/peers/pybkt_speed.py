"""One fit of the compiled pyBKT, with a set of skills as one skill."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from measure import measure_usage, print_result
from pyBKT.models import Model
from sklearn.metrics import log_loss, roc_auc_score

frame = pd.read_csv(Path(sys.argv[1], "assist09.csv"))
frame = frame.assign(
    order_id=np.arange(len(frame)),
    user_id=frame["student"],
    skill_name=[f"s{n:04d}" for n in pd.factorize(frame["skills"])[0]],
)
train = frame[frame["part"] != "test"].copy()
test = frame[frame["part"] == "test"].assign(first=lambda rows: ~rows["student"].duplicated())
test = test[test["skill_name"].isin(train["skill_name"])].copy()
with measure_usage(3) as usage:
    for _ in range(3):
        model = Model(seed=0, num_fits=1)
        model.fit(data=train)
train_predictions, test_predictions = (
    model.predict(data=train),
    model.predict(data=test).query("not first"),
)
print_result(
    usage,
    auc=roc_auc_score(
        test_predictions["correct"], test_predictions["correct_predictions"].fillna(0.5)
    ),
    log_likelihood=-log_loss(
        train_predictions["correct"],
        train_predictions["correct_predictions"].fillna(0.5),
        normalize=False,
    ),
)
