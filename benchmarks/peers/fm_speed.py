"""myfm's Gibbs sampler or deepctr-torch's DeepFM, on the fundamental fields of SLAM."""

import json
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
from measure import measure_usage, print_result
from scipy import sparse
from sklearn.metrics import roc_auc_score

directory, job = Path(sys.argv[1]), json.loads(sys.argv[2])
data = np.load(directory / "slam.npz")
bounds = data["bounds"]

if job["work"] == "gibbs":
    import myfm

    def build_one_hot_matrix(columns):
        offsets = np.arange(len(columns) + 1) * columns.shape[1]
        return sparse.csr_matrix(
            (np.ones(columns.size), columns.ravel(), offsets), (len(columns), bounds[-1])
        )

    model, x = myfm.MyFMClassifier(10, random_seed=0), build_one_hot_matrix(data["train"])
    with measure_usage(job["epochs"]) as usage:
        model.fit(
            x,
            data["train_correct"],
            n_iter=job["epochs"],
            n_kept_samples=job["epochs"] * 4 // 5,
            group_shapes=list(np.diff(bounds)),
        )
    probabilities = model.predict_proba(build_one_hot_matrix(data["test"]))
else:
    # Otherwise, importing deepctr_torch checks online for a newer version.
    sys.modules["requests"] = MagicMock()
    from deepctr_torch.inputs import SparseFeat
    from deepctr_torch.models import DeepFM

    fields = [SparseFeat(f"f{i}", int(width), 10) for i, width in enumerate(np.diff(bounds))]
    train, test = (list((data[part] - bounds[:-1]).T) for part in ("train", "test"))
    l2 = 25 / len(data["train"]) / 2  # graphkt's default penalty, in this library's terms
    model = DeepFM(
        fields,
        fields,
        dnn_hidden_units=(32, 32),
        l2_reg_linear=l2 * 1024,
        l2_reg_embedding=l2 * 1024,
        l2_reg_dnn=100 * l2 * 1024,
        init_std=0.05,
    )
    model.compile("adam", "binary_crossentropy")
    model.optim.param_groups[0]["lr"] = job["lr"]
    with measure_usage(job["epochs"]) as usage:
        model.fit(train, data["train_correct"], 1024, job["epochs"], verbose=0)
    probabilities = model.predict(test, 4096)
print_result(usage, auc=roc_auc_score(data["test_correct"], probabilities))
