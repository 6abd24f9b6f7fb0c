import pytest


@pytest.fixture(params=[[], ["--on-demand"]], ids=["loaded", "on demand"])
def flags(request):
    return request.param
