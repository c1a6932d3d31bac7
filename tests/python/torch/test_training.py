import copy
import io
import subprocess
import sys
import time

import pytest
import torch
from torch import nn

import pestle.torch
from pestle.torch import TableBatchedEmbedding

SHAPES = [(20, 8), (30, 5)]
OPTIMIZERS = ["sgd", "adagrad", "rowwise_adagrad", "adam", "partial_rowwise_adam", "lamb", "lars"]


def batch(seed, limit=20, bags=12):
    random = torch.Generator().manual_seed(seed)
    offsets = pestle.jagged.offsets(torch.randint(5, (bags,), generator=random))
    return torch.randint(limit, (int(offsets[-1]),), generator=random), offsets


def train(model, seeds, limit=20):
    for seed in seeds:
        model(*batch(seed, limit)).float().sin().sum().backward()


def dense_lookup(weights, ids, offsets, mode="sum", per_sample=None):
    bags = (len(offsets) - 1) // len(weights)
    return torch.cat(
        [
            nn.functional.embedding_bag(
                ids, table, offsets[:-1], mode=mode, per_sample_weights=per_sample
            )[feature * bags :][:bags]
            for feature, table in enumerate(weights)
        ],
        dim=1,
    )


def assert_same_state(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [("sgd", torch.optim.SGD, {}), ("adagrad", torch.optim.Adagrad, {"eps": 1e-3})],
)
def test_follows_pytorchs_optimizers(name, kind, options, mode):
    model = TableBatchedEmbedding(SHAPES, name, 0.1, features=[1, 0, 1], mode=mode, **options)
    weights = [table.double().requires_grad_() for table in model.weights()]
    optimizer = kind(weights, lr=0.1, **options)
    for seed in range(20):
        model.lr = optimizer.param_groups[0]["lr"] = 0.1 / (seed + 1)
        train(model, [seed])
        optimizer.zero_grad()
        dense_lookup([weights[n] for n in (1, 0, 1)], *batch(seed), mode).sin().sum().backward()
        optimizer.step()
    torch.testing.assert_close(model.weights(), [table.float() for table in weights])


def test_returns_ordinary_gradients():
    model = TableBatchedEmbedding(SHAPES, None)
    ids, offsets = batch(0)
    inputs = [*model.parameters(), torch.rand(len(ids), requires_grad=True)]
    found = torch.autograd.grad(model(ids, offsets, inputs[-1]).sin().sum(), inputs)
    loss = dense_lookup(model.weights(), ids, offsets, per_sample=inputs[-1]).sin().sum()
    torch.testing.assert_close(found, torch.autograd.grad(loss, inputs))


def test_unpooled_lookup_gives_a_row_for_each_id():
    model = TableBatchedEmbedding([(10, 4)], None, mode="none")
    ids = torch.tensor([3, 1, 4, 1, 5])
    assert torch.equal(model(ids, torch.tensor([0, 2, 5])), model.weights()[0][ids])


def test_takes_variable_batches():
    model = TableBatchedEmbedding(SHAPES)
    first, second = model.weights()
    found = model(torch.arange(3), torch.arange(4), batch_sizes=[1, 2])
    assert torch.equal(found, torch.cat([first[0], second[1], second[2]]))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_resumed_run_equals_an_unbroken_one(optimizer, dtype, tmp_path):
    def create():
        return TableBatchedEmbedding(
            SHAPES, optimizer, dtype=dtype, id_counts=[90, 90], prune_interval=4
        )

    unbroken, resumed = create(), create()
    unbroken.lr = 0.3
    train(unbroken, range(7), 90)
    pestle.torch.save(unbroken, tmp_path / "run.safetensors")
    pestle.torch.load(resumed, tmp_path / "run.safetensors")
    copied = copy.deepcopy(unbroken)
    for model in (unbroken, resumed, copied):
        train(model, range(7, 14), 90)
    assert_same_state(resumed, unbroken)
    assert_same_state(copied, unbroken)


def test_training_state_1_is_pinned():
    model = TableBatchedEmbedding([(2, 1)], "adam", id_counts=[3])
    stored = {
        "_extra_state": torch.tensor([1, 40, 7, 0.25], dtype=torch.float64),
        "tables.0.weight": torch.tensor([[1.0], [2.0]]),
        "tables.0.first_state": torch.zeros(2, 1),
        "tables.0.second_state": torch.ones(2, 1),
        "tables.0.addresses": torch.tensor([0, 0, 1]),
        "tables.0.utilities": torch.ones(3),
    }
    model.load_state_dict(stored)
    torch.testing.assert_close(model.state_dict(), stored)
    assert (model.lr, model(torch.tensor([2]), torch.tensor([0, 1])).item()) == (0.25, 2)
    stored["_extra_state"][0] = 2
    with pytest.raises(ValueError, match="format 2"):
        model.load_state_dict(stored)


SAVE_FOREVER = """
import itertools, sys, pestle.torch
model = pestle.torch.TableBatchedEmbedding([(50_000, 64)])
for step in itertools.count():
    model.weights()[0].fill_(step)
    pestle.torch.save(model, sys.argv[1])
    print(flush=True)
"""


def test_a_process_killed_while_saving_leaves_a_whole_checkpoint(tmp_path):
    path = tmp_path / "run.safetensors"
    command = [sys.executable, "-c", SAVE_FOREVER, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        while len(list(tmp_path.iterdir())) == 1 and process.poll() is None:
            time.sleep(0)
        process.kill()
    model = TableBatchedEmbedding([(50_000, 64)])
    pestle.torch.load(model, path)
    assert len(model.weights()[0].unique()) == 1


def test_a_bad_id_fails_before_any_row_changes():
    model = TableBatchedEmbedding(SHAPES, names=["users", "items"])
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match=r"items.*30"):
        model(torch.tensor([0, 30]), torch.arange(3)).sum().backward()
    assert_same_state(model, before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "rmsprop"}, "rowwise_adagrad"),
        ({"lr": float("nan")}, "learning rate"),
        ({"features": [2]}, "each from 0 to 1"),
        ({"mode": "none"}, "width"),
        ({"dtype": torch.float64}, "float32, float16 or bfloat16"),
        ({"id_counts": [5, 50]}, "an id for each row"),
    ],
)
def test_refuses_bad_options_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        TableBatchedEmbedding(SHAPES, **options)


@pytest.mark.parametrize(("format", "tolerance"), [("float32", 1e-6), ("int4", 0.2)])
def test_converts_to_serving_tables(format, tolerance):
    model = TableBatchedEmbedding(SHAPES, id_counts=[90, 90], prune_interval=2, features=[1, 0, 0])
    train(model, range(5), 90)
    found = model.to_serving(format).bag(*batch(9, 90))
    torch.testing.assert_close(found, model(*batch(9, 90)), rtol=0, atol=tolerance)


def test_casts_keep_the_state_exact():
    model = TableBatchedEmbedding(SHAPES, "adam")
    train(model, range(2))
    states = copy.deepcopy(model.states())
    torch.testing.assert_close(model.half().states(), states, rtol=0, atol=0)
    train(model, range(2))
    assert model.weights()[0].dtype == torch.float16


def test_trains_when_compiled_or_pickled():
    model = TableBatchedEmbedding(SHAPES)
    torch.save(model, stream := io.BytesIO())
    other = torch.load(io.BytesIO(stream.getvalue()), weights_only=False)
    train(model, range(2))
    train(torch.compile(other, backend="eager"), range(2))
    assert_same_state(model, other)
