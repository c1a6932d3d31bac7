"""Running a function on several Gloo ranks, with fbgemm_gpu or with Pestle in its place."""

import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist


def start(job: str, backend: str, ranks: int, folder: Path) -> list[subprocess.Popen[str]]:
    """Start a process for each rank. `job` is "module.function", and takes no arguments."""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": os.pathsep.join(sys.path)}
    return [
        subprocess.Popen(
            [sys.executable, __file__, job, backend, str(rank), str(ranks), folder],
            env=environment,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(ranks)
    ]


def run(job: str, backend: str, ranks: int) -> list[Any]:
    """Return each rank's result."""
    with tempfile.TemporaryDirectory() as folder:
        processes = start(job, backend, ranks, Path(folder))
        errors = [process.communicate()[1] for process in processes]
        if any(process.returncode for process in processes):
            raise RuntimeError("\n".join(errors))
        return [torch.load(Path(folder, f"{rank}.pt")) for rank in range(ranks)]


def _main(job: str, backend: str, rank: str, ranks: str, folder: str) -> None:
    if backend == "Pestle":
        importlib.import_module("pestle.fbgemm").install()
    torch.set_num_threads(1)
    os.environ |= {"RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    dist.init_process_group(
        "gloo", Path(folder, "store").as_uri(), rank=int(rank), world_size=int(ranks)
    )
    module, _, function = job.rpartition(".")
    torch.save(getattr(importlib.import_module(module), function)(), Path(folder, f"{rank}.pt"))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    _main(*sys.argv[1:])
