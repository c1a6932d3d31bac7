"""TorchRec's DLRM, sharded over the ranks that `ranks.py` has started."""

import statistics
import time
from typing import Any

import torch
import torch.distributed as dist
import torchrec
from torch import Tensor, nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.fbgemm_qcomm_codec import (
    CommType,
    QCommsConfig,
    get_qcomm_codecs,
)
from torchrec.distributed.types import CommOp, ShardingPlan
from torchrec.models.dlrm import DLRM
from torchrec.optim import RowWiseAdagrad

_DENSE = 13


def shard(model: nn.Module, path: str, sharder: Any, sharding: str) -> Any:
    """Return `model` with each table of its collection at `path` sharded in the same way."""
    collection: Any = model.get_submodule(path)
    ranks = dist.get_world_size()
    tables = getattr(collection, "embedding_bags", None) or collection.embeddings
    placements = {
        name: {
            "table": sharding_plan.table_wise(rank=number % ranks),
            "together": sharding_plan.table_wise(rank=0),
            "column": sharding_plan.column_wise(ranks=[0, ranks - 1]),
            "row": sharding_plan.row_wise(),
            "replicated": sharding_plan.data_parallel(),
        }[sharding]
        for number, name in enumerate(tables)
    }
    plan = sharding_plan.construct_module_sharding_plan(
        collection, placements, sharder, ranks, ranks, "cpu"
    )
    return DistributedModelParallel(
        model, device=torch.device("cpu"), plan=ShardingPlan({path: plan}), sharders=[sharder]
    )


class Recommender:
    def __init__(
        self,
        tables: int,
        rows: int,
        width: int,
        sharding: str = "table",
        codec: str = "FP32",
        optimizer: Any = RowWiseAdagrad,
        device: str = "cpu",
    ) -> None:
        torch.manual_seed(0)
        self.keys, self.rows = [f"f{number}" for number in range(tables)], rows
        configs = [
            torchrec.EmbeddingBagConfig(rows, width, key, feature_names=[key]) for key in self.keys
        ]
        bags = torchrec.EmbeddingBagCollection(configs, device=torch.device(device))
        if sharding != "replicated":
            _apply_optimizer_in_backward(optimizer, bags.parameters(), {"lr": 0.05})
        name, _, row = codec.partition("/")
        config = QCommsConfig(
            CommType[name], CommType[name], fp8_quantize_dim=int(row or 0) or None
        )
        # TorchRec's own registry would turn some formats into FP16 for Gloo.
        codecs = {exchange.name: get_qcomm_codecs(config) for exchange in CommOp if codec != "FP32"}
        self.model = shard(
            DLRM(bags, _DENSE, [128, width], [256, 128, 1]),
            "sparse_arch.embedding_bag_collection",
            EmbeddingBagCollectionSharder(qcomm_codecs_registry=codecs),
            sharding,
        )
        parameters = torchrec.optim.optimizers.in_backward_optimizer_filter(
            self.model.named_parameters()
        )
        self.optimizer = torch.optim.SGD([parameter for _, parameter in parameters], lr=0.1)
        self.random = torch.Generator().manual_seed(dist.get_rank())

    def batch(self, size: int, length: int) -> tuple[Tensor, Any, Tensor]:
        lengths = torch.randint(2 * length + 1, (len(self.keys) * size,), generator=self.random)
        ids = torch.randint(self.rows, (int(lengths.sum()),), generator=self.random)
        dense = torch.randn(size, _DENSE, generator=self.random)
        sparse = torchrec.KeyedJaggedTensor(self.keys, ids, lengths=lengths.int())
        return dense, sparse, (dense[:, 0] > 0).float()

    def step(self, dense: Tensor, sparse: Any, clicks: Tensor) -> float:
        logits = self.model(dense, sparse).squeeze(1)
        loss = nn.functional.binary_cross_entropy_with_logits(logits, clicks)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()


def time_steps() -> float:
    """Return the median milliseconds of a step."""
    model = Recommender(26, 100_000, 64, device="meta")
    times = []
    for batch in [model.batch(512, 20) for _ in range(15)]:
        dist.barrier()
        start = time.perf_counter()
        model.step(*batch)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)
