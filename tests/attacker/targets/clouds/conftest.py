"""Every test here runs with made-up accounts, and can reach nothing but loopback."""

from contextlib import ExitStack

import pytest

from servers import clouds
from servers.cloud_accounts import made_up_accounts
from servers.scripted import scores

_USUAL_CONTAINERS = {
    "sagemaker": clouds.xgboost_container,
    "azure": clouds.azure_container,
    "vertex": clouds.prebuilt_container,
}


@pytest.fixture(autouse=True)
def accounts(tmp_path_factory):
    with made_up_accounts(tmp_path_factory.mktemp("home")) as made:
        yield made


@pytest.fixture
def deploy(accounts):
    """Signs in to a cloud, and starts its stand-in. The usual model is that of `attack`."""
    with ExitStack() as stack:

        def start(cloud, container=None, tls=None):
            accounts.sign_in(cloud)
            container = container or _USUAL_CONTAINERS[cloud](scores)
            return stack.enter_context(clouds.stand_in(cloud, container, accounts, tls))

        yield start
