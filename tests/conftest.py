import os

import pytest
from hypothesis import HealthCheck, settings

import actfuse as af
from tests.backends import BACKENDS
from tests.cpu.processors import imitate

if processor := os.environ.get("TEST_CPU"):
    imitate(processor)

# No deadline, since an example may have to compile a kernel.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=BACKENDS, ids=lambda backend: backend.name, scope="session")
def backend(request):
    return request.param


@pytest.fixture
def set_threads():
    before = af.get_num_threads()
    yield af.set_num_threads
    af.set_num_threads(before)
