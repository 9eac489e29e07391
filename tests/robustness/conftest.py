import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest


@pytest.fixture
def in_new_process():
    """Calls a function where its limits and its memory are its own, and a crash is a failure."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda function, *args: pool.submit(function, *args).result()
