"""The peer's side of an epoch. It runs the scripts of peers/ in one process, which imports torch
once. Its interpreter may lack graphkt."""

import io
import json
import os
import runpy
import sys
from contextlib import redirect_stdout
from importlib import metadata, util
from pathlib import Path

import pandas as pd
import sklearn.metrics  # noqa: F401
import torch
import torch._dynamo  # optimizers import it, which must precede pykt_common's mock modules

PEERS = Path(__file__).parents[1] / "peers"
BATCH_SIZE = 64
sys.path.insert(0, str(PEERS))


def time_peer(model, settings, **length):
    """`length` is a number of `epochs`, or of `steps` from which to extrapolate."""
    exported = Path(os.environ["GPU_CHECK_EXPORT"])
    if model == "rekt":
        script, data = "padded_rekt.py", exported.with_name("answers.csv")
        frame = pd.read_csv(exported, dtype=str)
        frame["part"] = frame["part"].replace({"valid": "train", "test": "scored"})
        frame.to_csv(data, index=False)
    elif util.find_spec("pykt"):
        script, data = "pykt_speed.py", exported.parent
    else:
        return {"name": "none: pyKT is not installed"}
    device = "cuda" if torch.cuda.is_available() else "cpu"  # as pyKT's own global `device`
    job = settings | length | {"work": model, "device": device, "peer_batch_size": BATCH_SIZE}
    sys.argv[1:] = [str(data), json.dumps(job)]
    with redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(PEERS / script), run_name="__main__")
    figures = json.loads(output.getvalue().splitlines()[-1]) | {"torch": torch.__version__}
    if model in ("simplekt", "rekt"):
        return figures | {"name": "our padded transcription, not pyKT"}
    versions = [package.version for package in metadata.distributions(name="pykt-toolkit")]
    return figures | {"name": " ".join(["pyKT", *versions[:1]])}
