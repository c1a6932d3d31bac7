"""TorchRec on Pestle against TorchRec on fbgemm_gpu, each in processes of its own."""

import functools
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
import stand_in
import torch

import ranks

if importlib.util.find_spec("torchrec") is None:
    pytest.skip("needs torchrec and fbgemm_gpu", allow_module_level=True)


@pytest.fixture(autouse=True)
def _jobs_are_importable(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)


@functools.cache
def results(backend, count):
    return ranks.run("torchrec_jobs.everything", backend, count)


@pytest.mark.parametrize("count", [1, 2])
def test_equals_fbgemm_gpu(count):
    for ours, theirs in zip(results("Pestle", count), results("fbgemm_gpu", count), strict=True):
        torch.testing.assert_close({name: ours[name] for name in theirs}, theirs)


@pytest.mark.parametrize("name", ["FP8", "FP8/32", "MX4"])
def test_narrow_codecs_train_like_float32(name):
    found = results("Pestle", 2)[0]
    torch.testing.assert_close(found["own"][name], found["dlrm by table"], rtol=0, atol=0.01)
    assert not torch.equal(found["own"][name], found["dlrm by table"])


def test_runs_what_fbgemm_gpus_cpu_build_lacks():
    for found in results("Pestle", 2):
        own = found["own"]
        assert own["Adam"][-3:].sum() < own["Adam"][:3].sum()
        torch.testing.assert_close(own["deduplicated"], found["sequences by table"])
        torch.testing.assert_close(*own["variable"])


@pytest.mark.parametrize(
    ("codec", "size"), [("FP32", 4), ("FP16", 2), ("INT8", 40 / 32), ("MX4", 17 / 32)]
)
def test_exchanges_the_documented_bytes(codec, size):
    sent, ids = results("Pestle", 2)[0]["own"]["bytes"][codec]
    tables, width, batch, share = 4, 64, 32, 1 / 2
    pooled = share * tables * batch * width * size
    assert sent[1:] == [share * tables * batch * 4, 8 * sum(ids[1::2]), pooled, pooled]


@pytest.mark.skipif(not stand_in.IS_USABLE, reason="needs the stand-in for a GPU")
def test_trains_and_serves_on_the_gpus_kernels():
    for expected, found in ranks.run("torchrec_jobs.on_the_gpus_kernels", "Pestle", 2):
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)


def test_a_killed_rank_ends_the_job(tmp_path):
    survivor, victim = ranks.start("torchrec_jobs.lose_a_rank", "Pestle", 2, tmp_path)
    try:
        errors = survivor.communicate(timeout=300)[1]
    finally:
        for process in (survivor, victim):
            process.kill()
    assert victim.communicate()[1] is not None
    assert (victim.returncode, survivor.returncode != 0) == (-9, True)
    assert "Connection" in errors


def test_bad_input_raises_unless_repairs_are_asked_for():
    assert ranks.run("torchrec_jobs.refusals", "Pestle", 1) == [
        ["ValueError", "NotImplementedError", "RuntimeWarning"]
    ]


def test_the_example_trains_and_serves(tmp_path):
    example = Path(__file__).parents[3] / "examples/dlrm.py"
    output = subprocess.check_output(
        [sys.executable, example, "--steps=60"], cwd=tmp_path, text=True
    )
    chance, trained, served = (float(line.split()[-1]) for line in output.splitlines()[:3])
    assert trained < chance - 0.02
    assert served == pytest.approx(trained, abs=0.005)
    assert (tmp_path / "dlrm-loss.png").stat().st_size > 0
