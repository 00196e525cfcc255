"""The training loop: checkpoints, Adam, distributed jobs and devices."""

import copy
import json
import runpy
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import graphkt as kt
from graphkt.checks.context import GPU_TOLERANCE
from graphkt.cli import app
from graphkt.solvers import gibbs
from graphkt.training import adam, checkpoint, networks

pytestmark = pytest.mark.slow

TORCH_MODELS = [
    name for name in kt.models.MODELS if "max_epochs" in kt.models.create(name).get_params()
]


def create_fast_model(name, **settings):
    model = kt.models.create(name, **settings)
    fast_params = {
        "max_epochs": 3,
        "embedding__max_epochs": 3,
        "members": 2,
        "sweeps": 40,
        "trees": 20,
    }
    return model.set_params(**{k: v for k, v in fast_params.items() if k in model.get_params()})


@pytest.mark.parametrize(
    ("name", "checkpoint_count"),
    [
        ("pebg-dkt", 6),  # three epochs of PEBG and three of DKT
        ("graphkt", 2),  # the epochs of the fine-tuning plan for 2,300 answers
        ("deepfm", 6),  # three epochs, of which the last is the best, and so three of the refit
        ("fm", 3),  # after sweeps 16, 32 and 40
    ],
)
def test_interrupted_fit_resumes_from_any_checkpoint_to_same_result(
    parts, tmp_path, monkeypatch, name, checkpoint_count
):
    monkeypatch.setattr(gibbs, "_SAVE_SECONDS", 0)
    expected, save_stage, interrupt_count = (
        create_fast_model(name).fit(parts[0]).probabilities(parts[1]),
        checkpoint.Checkpoint.save_stage,
        0,
    )

    def save_and_interrupt(*arguments):
        save_stage(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Checkpoint, "save_stage", save_and_interrupt)
    while interrupt_count < 50:
        try:
            model = create_fast_model(name).fit(parts[0], checkpoint=tmp_path / "c")
            break
        except KeyboardInterrupt:
            interrupt_count += 1
    assert interrupt_count == checkpoint_count
    np.testing.assert_array_equal(model.probabilities(parts[1]), expected)
    with pytest.raises(kt.StoredFileError, match="other data or settings"):
        create_fast_model(name, seed=1).fit(parts[0], checkpoint=tmp_path / "c")


def test_fit_command_flushes_progress_and_resumes_after_kill(tmp_path, monkeypatch):
    command = [
        "fit",
        "simulated",
        "--model",
        "dkt",
        "--device",
        "cpu",
        "--set",
        "max_epochs=12",
        "--set",
        "patience=12",
        "--checkpoint",
        "c",
        "--out",
        "m",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "graphkt", *command], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as process:
        lines = []
        for line in process.stderr:
            lines.append(line)
            if "epoch 2," in line:
                process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "DKT: training on cpu\n" in lines
    monkeypatch.chdir(tmp_path)
    resumed = CliRunner().invoke(app, command, catch_exceptions=False).stderr
    assert "resuming" in resumed and "epoch 1," not in resumed
    assert [file.name for file in tmp_path.glob("[!.]*")] == ["m"]
    log = kt.datasets.Simulated().log
    expected = kt.DKT(max_epochs=12, patience=12, device="cpu").fit(log)
    np.testing.assert_allclose(
        kt.load(tmp_path / "m", "cpu").probabilities(log), expected.probabilities(log), atol=1e-4
    )


@pytest.mark.parametrize("name", ["dkt-q", "deepfm", "graphkt", "dhkt"])
def test_sparse_updates_of_large_tables_match_dense_auc(parts, monkeypatch, tmp_path, name):
    dense_auc = kt.evaluate(create_fast_model(name, device="cpu").fit(parts[0]), parts[1]).auc
    step, steps = adam.Adam._take_sparse_step, []
    monkeypatch.setattr(
        adam.Adam, "_take_sparse_step", lambda *arguments: steps.append(step(*arguments))
    )
    monkeypatch.setattr(adam, "_MAX_DENSE_ELEMENTS", 10)
    model = create_fast_model(name, device="cpu").fit(parts[0], checkpoint=tmp_path / name)
    assert steps
    assert kt.evaluate(model, parts[1]).auc == pytest.approx(dense_auc, abs=0.02)


@pytest.mark.parametrize("decoupled", [True, False])
@pytest.mark.parametrize("sparse", [True, False])
def test_adam_equals_torch_adam(monkeypatch, decoupled, sparse):
    monkeypatch.setattr(adam, "_MAX_DENSE_ELEMENTS", 1)
    actual_network = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Linear(2, 1))
    expected_network = copy.deepcopy(actual_network)
    reference = torch.optim.Adam(
        expected_network.parameters(), 0.1, weight_decay=0.3, decoupled_weight_decay=decoupled
    )
    for network, optimizer in (
        (actual_network, adam.Adam(actual_network, 0.1, 0.3, decoupled, sparse)),
        (expected_network, reference),
    ):
        for _ in range(5):
            network(torch.tensor([2, 0, 1, 2])).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(actual_network.state_dict(), expected_network.state_dict())


DISTRIBUTED_SCRIPT = """
import json, os, pathlib, graphkt as kt
# The histories are longer than a window, so some steps start from a carried state.
log = kt.datasets.Simulated(students=61, questions=40, skills=6, answers=60).log
train, test = log.split(0.25)
fast = {"max_epochs": 3, "embedding__max_epochs": 5, "sweeps": 20, "trees": 20, "device": "cpu"}
models = {name: kt.models.create(name) for name in kt.models.MODELS}
small = {"dim": 16, "context": 12, "slots": 5, "batch_size": 256, "dropout": 0}
for model in models.values():
    if isinstance(model, kt.SequenceModel) and not isinstance(model, kt.GraphKT):
        model.set_params(**{k: v for k, v in small.items() if k in model.get_params()})
results = {}
for name, model in models.items():
    model.set_params(**{k: v for k, v in fast.items() if k in model.get_params()}).fit(train)
    results[name] = [kt.evaluate(model, test).auc, kt.storage.compute_digest(model)]
rank = os.environ.get("RANK", "alone")
model.save(f"model-{rank}")
pathlib.Path(f"{rank}.json").write_text(json.dumps(results))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_distributed_fit_agrees_across_ranks_and_with_single_process(python, tmp_path, monkeypatch):
    (tmp_path / "fit.py").write_text(DISTRIBUTED_SCRIPT)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    monkeypatch.chdir(tmp_path)
    runpy.run_path("fit.py")
    python(
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
        "fit.py",
        GLOO_SOCKET_IFNAME="lo",
    )
    single_process, first, second = (
        json.loads((tmp_path / f"{rank}.json").read_text()) for rank in ("alone", 0, 1)
    )
    assert first == second
    assert sorted(file.name for file in tmp_path.glob("model-*")) == ["model-0", "model-alone"]
    for name, (auc, _) in first.items():
        assert auc == pytest.approx(
            single_process[name][0], abs=1e-3 if name == "pebg-dkt" else 0.02
        ), name


@pytest.mark.parametrize("name", [*TORCH_MODELS, "pebg"])
def test_training_step_never_reads_from_device(parts, monkeypatch, name):
    """The meta device has no values, so any operation that would synchronize a GPU fails on it."""

    class FinishedError(Exception):
        pass

    def run_one_step(network, task, *_):
        loss = task.compute_loss(
            network, next(iter(task.iter_batches(np.random.default_rng(0), 0, 1)))
        )
        loss.backward()
        gradients = [parameter.grad for parameter in network.parameters()]
        if name == "gnn-dkt":  # in one layer, the messages to skills reach no question
            gradients = [gradient for gradient in gradients if gradient is not None]
        raise FinishedError({gradient.device.type for gradient in gradients})

    def run_meta_lstm(data, sizes, state, weights, *_):  # torch's LSTM has no meta kernel
        return data[:, : state[0].shape[2]] + weights[1].sum(), *state

    model = kt.PEBG() if name == "pebg" else create_fast_model(name)
    if isinstance(getattr(model, "embedding", None), kt.PEBG):
        model.embedding.fit(parts[0])
    monkeypatch.setattr(networks, "choose_device", lambda _: torch.device("meta"))
    monkeypatch.setattr(torch._VF, "lstm", run_meta_lstm, raising=False)
    for module in ("sequential.model", "models.deepfm", "embeddings.pebg"):
        monkeypatch.setattr(f"graphkt.{module}.train", run_one_step)
    with pytest.raises(FinishedError, match=r"^\{'meta'\}$"):
        model.fit(parts[0])


@pytest.mark.gpu
@pytest.mark.parametrize("name", TORCH_MODELS)
def test_model_trains_on_gpu_and_loads_on_cpu(parts, python, tmp_path, name):
    def fit_on_device(device):
        model = create_fast_model(name, device=device)
        # Each device draws other masks.
        no_dropout = {key: 0 for key in model.get_params() if key.endswith("dropout")}
        return model.set_params(**no_dropout).fit(parts[0])

    model = fit_on_device("cuda")
    cpu_auc = kt.evaluate(fit_on_device("cpu"), parts[1]).auc
    assert kt.evaluate(model, parts[1]).auc == pytest.approx(cpu_auc, abs=0.03)
    model.save(tmp_path / "m")
    parts[1].to_frame().to_csv(tmp_path / "t.csv", index=False)
    python(
        "-c",
        "import graphkt as kt, numpy; numpy.save('p', "
        "kt.load('m').probabilities(kt.read_log('t.csv')))",
        CUDA_VISIBLE_DEVICES="",
    )
    np.testing.assert_allclose(
        np.load(tmp_path / "p.npy"), model.probabilities(parts[1]), atol=GPU_TOLERANCE
    )
