import pytest
import torch
from torch import nn

import pestle.torch


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def model():
    """A small float model. Its first layer has weights that get a balance."""
    layers = nn.Sequential(nn.Linear(48, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 10, False))
    layers[0].weight.data.add_(0.05).mul_(torch.linspace(0.1, 1, 48))
    return layers.eval()


@pytest.fixture
def quantized(model):
    return pestle.torch.quantize(model)


@pytest.fixture
def x():
    return torch.randn(3, 5, 48)
