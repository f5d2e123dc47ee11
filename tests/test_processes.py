"""Real processes: killed, out of disk, and two at once."""

import os
import resource
import signal
import subprocess
import sys
import time

import pandas
import pytest
import torch
from safetensors.torch import load_file

import colada
from colada.inference.storage import load_tensors


@pytest.fixture(scope="module")
def command(images, tiny_recipe, tmp_path_factory):
    train, val = colada.split(images, tmp_path_factory.mktemp("lists"), 0.3)
    words = [
        "train",
        train,
        "--val",
        val,
        "--recipe",
        tiny_recipe,
        "--pretrain-steps",
        40,
        "--steps",
        60,
        "--batch-size",
        2,
    ]
    return list(map(str, words))


def start_and_wait_for(command, out, stage):
    """Starts a run that saves at every step, and returns once it is some way into `stage`."""
    code = "import signal, sys, colada.cli, colada.training.journal as journal"
    code += "; signal.signal(signal.SIGINT, signal.default_int_handler)"  # a background job starts deaf to Ctrl-C
    code += "; journal.CHECKPOINT_SECONDS = 0; sys.exit(colada.cli.main())"
    process = subprocess.Popen([sys.executable, "-c", code, *command, "--out", out], stderr=subprocess.PIPE, text=True)
    while not ((out / "metrics.csv").exists() and f"\n{stage},7," in (out / "metrics.csv").read_text()):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
    return process


def test_a_killed_run_ends_with_the_same_weights(cli, command, tmp_path):
    assert cli(*command, "--out", tmp_path / "unbroken")[0] == 0
    out = tmp_path / "broken"

    process = start_and_wait_for(command, out, stage=1)
    process.send_signal(signal.SIGSTOP)
    assert "another command is training here" in cli(*command, "--out", out)[2]
    process.kill()
    process.wait()

    process = start_and_wait_for(command, out, stage=2)
    process.send_signal(signal.SIGINT)
    said = process.communicate()[1]
    assert process.returncode == 130 and "Resuming stage 1" in said and "Traceback" not in said

    checkpoint = (out / "checkpoint.safetensors").read_bytes()
    full_disk = subprocess.run(
        ["colada", *command, "--out", out],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (len(checkpoint) // 2,) * 2),
    )
    assert full_disk.returncode == 1 and "cannot be written" in full_disk.stderr
    assert (out / "checkpoint.safetensors").read_bytes() == checkpoint

    assert "Resuming stage 2" in cli(*command, "--out", out)[2]
    assert (out / "weights.safetensors").read_bytes() == (tmp_path / "unbroken/weights.safetensors").read_bytes()
    logs = [colada.Run(folder).metrics.drop(columns="data_wait") for folder in (out, tmp_path / "unbroken")]
    pandas.testing.assert_frame_equal(*logs)


RECORD_GRADIENTS = """
import os, sys, colada.cli
from safetensors.torch import save_file
from colada.training.optimizer import Optimizer

def record(optimizer, step):
    gradients = {str(n): p.grad.contiguous() for n, p in enumerate(optimizer.parameters) if p.grad is not None}
    save_file(gradients, f"{sys.argv[-1]}/{len(gradients)}-{step}-{os.environ.get('LOCAL_RANK', 0)}.gradients")

Optimizer.step = record
sys.exit(colada.cli.main())
"""


@pytest.mark.parametrize("launcher", ["--devices", "torchrun", "a SLURM job of one task"])
def test_two_ranks_equal_one_process_on_the_joint_batch(command, tmp_path, launcher):
    (script := tmp_path / "record.py").write_text(RECORD_GRADIENTS)
    short, environment = (
        [*command, "--pretrain-steps", "1", "--steps", "1"],
        os.environ | {"COLADA_FLOAT32": "1"},
    )
    two = [sys.executable, script, *short, "--devices", "2"]
    if "SLURM" in launcher:
        slurm = {"JOB_ID": "4711", "JOB_NAME": "mri", "NTASKS": "1", "NNODES": "1", "PROCID": "0", "LOCALID": "0"}
        environment |= {f"SLURM_{name}": value for name, value in slurm.items()}
    if launcher == "torchrun":
        two = [
            "torchrun",
            "--nproc-per-node",
            "2",
            "--rdzv-backend",
            "c10d",
            "--rdzv-endpoint",
            "127.0.0.1:0",
        ]
        two += ["--local-addr", "127.0.0.1", script, *short]
    for name, words in {"one": [sys.executable, script, *short, "--batch-size", "4"], "two": two}.items():
        subprocess.run([*words, "--out", tmp_path / name], env=environment, check=True, timeout=200)

    stages = list((tmp_path / "one").glob("*.gradients"))
    assert len(stages) == 2
    for path in stages:
        for rank in "01":
            theirs = load_file(tmp_path / "two" / path.name.replace("0.gradients", f"{rank}.gradients"))
            torch.testing.assert_close(theirs, load_file(path), atol=2e-5, rtol=1e-3)
    one, two = (colada.Run(tmp_path / name).metrics[["loss", "val_loss", "contrastive"]] for name in ("one", "two"))
    pandas.testing.assert_frame_equal(one, two, rtol=1e-4)
    assert load_tensors(tmp_path / "two/weights.safetensors")[1]["record"]["slices_seen"] == 8


def test_running_out_of_memory_names_the_setting(cli, command, tmp_path, monkeypatch):
    def exhaust(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("colada.training.train.reconstruction", exhaust)
    assert "lower --batch-size" in cli(*command, "--pretrain-steps", 0, "--out", tmp_path)[2]
