import pytest


@pytest.fixture
def write(tmp_path):
    """Give a function that writes text or bytes to a file whose name looks like a pattern."""

    def write(content, name="a [b]*.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write
