"""Trains TorchRec's DLRM on generated clicks, plots its loss, and serves it at 4 bits.

    python examples/dlrm.py
    torchrun --nproc-per-node 2 examples/dlrm.py

Needs matplotlib and TorchRec, but not fbgemm_gpu: docs/torchrec.md says how to install them.
"""

import pestle.fbgemm

pestle.fbgemm.install()

import argparse
import os

import torch
import torch.distributed as dist
import torchrec
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.inference.modules import quantize_inference_model
from torchrec.models.dlrm import DLRM
from tqdm import trange

FEATURES = ["user", "item", "site", "city"]
ROWS, WIDTH, DENSE, BAG = 500, 32, 4, 2
APPEAL = torch.randn(len(FEATURES), ROWS, generator=torch.Generator().manual_seed(0))
"""How much each id raises the odds of a click."""

Batch = tuple[Tensor, torchrec.KeyedJaggedTensor, Tensor]


def draw_batch(size: int) -> Batch:
    ids = (torch.rand(len(FEATURES), size * BAG) ** 3 * ROWS).long()  # Low ids are popular.
    dense = torch.randn(size, DENSE)
    odds = APPEAL.gather(1, ids).view(-1, size, BAG).sum((0, 2)) + dense[:, 0]
    lengths = torch.full([len(FEATURES) * size], BAG)
    sparse = torchrec.KeyedJaggedTensor(FEATURES, ids.view(-1), lengths=lengths)
    return dense, sparse, odds.sigmoid().bernoulli()


def loss_on(model: nn.Module, batch: Batch) -> Tensor:
    dense, sparse, clicks = batch
    return nn.functional.binary_cross_entropy_with_logits(model(dense, sparse)[:, 0], clicks)


def create_model() -> nn.Module:
    tables = [
        torchrec.EmbeddingBagConfig(ROWS, WIDTH, name, feature_names=[name]) for name in FEATURES
    ]
    model: nn.Module = DLRM(torchrec.EmbeddingBagCollection(tables), DENSE, [WIDTH], [64, 1])
    return model


def train(steps: int) -> tuple[nn.Module, list[float]]:
    """Return the model, whole on rank 0, and this rank's losses."""
    model = create_model()
    tables = model.get_submodule("sparse_arch").parameters()
    _apply_optimizer_in_backward(torchrec.optim.RowWiseAdagrad, tables, {"lr": 0.1})
    sharded = torchrec.distributed.DistributedModelParallel(model, device=torch.device("cpu"))
    others = torchrec.optim.optimizers.in_backward_optimizer_filter(sharded.named_parameters())
    optimizer = torch.optim.Adam([parameter for _, parameter in others], lr=0.005)

    losses = []
    for _ in (progress := trange(steps, disable=dist.get_rank() != 0)):
        optimizer.zero_grad()
        (loss := loss_on(sharded, draw_batch(512))).backward()
        optimizer.step()
        losses.append(loss.item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)

    whole = create_model()
    targets = whole.state_dict()
    for name, value in sharded.state_dict().items():
        if isinstance(value, dist._shard.sharded_tensor.ShardedTensor):
            value.gather(0, targets[name] if dist.get_rank() == 0 else None)
        else:
            targets[name].copy_(value)
    return whole, losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    else:
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    torch.manual_seed(dist.get_rank())
    model, losses = train(steps)

    if dist.get_rank() == 0:
        batch = draw_batch(20_000)
        rate = batch[2].mean().expand_as(batch[2])
        with torch.no_grad():
            print(
                f"loss of a constant guess {nn.functional.binary_cross_entropy(rate, batch[2]):.4f}"
            )
            print(f"loss in float32          {loss_on(model, batch):.4f}")
            served = quantize_inference_model(model, quantization_dtype=torch.quint4x2)
            print(f"loss with 4-bit tables   {loss_on(served, batch):.4f}")
        figure = Figure()
        figure.add_subplot(xlabel="step", ylabel="training loss").plot(losses)
        figure.savefig("dlrm-loss.png")
        print("wrote dlrm-loss.png")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
