import numpy as np
import pytest
from hypothesis import settings

import pestle

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.register_profile("fuzz", max_examples=20_000, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(params=pestle.supported_isas())
def every_isa(request):
    original = pestle.isa()
    pestle.set_isa(request.param)
    yield
    pestle.set_isa(original)
