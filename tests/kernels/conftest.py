from functools import partial

import pytest
from support import graphs


@pytest.fixture(params=[*graphs.CPU_TARGETS, *graphs.GPU_TARGETS])
def target(request):
    return request.param


@pytest.fixture
def check(target):
    return partial(graphs.check, target=target)
