import pytest

pytest.register_assert_rewrite("harness")
from harness import Server, images, write_ipc  # noqa: E402


@pytest.fixture(scope="session")
def pictures():
    """30 MB of 3 KB rows."""
    return images(10_000)


@pytest.fixture(scope="session")
def server(tmp_path_factory, pictures):
    """The demo, and `pictures` as `one` block and as `many` of 100 rows. Tests leave it unchanged."""
    folder = tmp_path_factory.mktemp("shared")
    one, many = write_ipc(folder / "one.arrow", pictures), write_ipc(folder / "many.arrow", pictures, 100)
    with Server("--demo", one, many, f"nested/none={write_ipc(folder / 'none.arrow', pictures[:0])}") as running:
        yield running
