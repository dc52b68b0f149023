from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import neurorad
from tests.stack import AUTHORIZED, TOKEN


@pytest.fixture(params=["rest_url", "grpc_url"])
def url(request, stack):
    return getattr(stack, request.param)


@pytest.fixture
def client(url):
    with neurorad.Client(url, token=TOKEN) as client:
        yield client


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


@pytest.fixture
def http(stack):
    with httpx.Client(base_url=stack.rest_url, headers=AUTHORIZED, timeout=60) as http:
        yield http
