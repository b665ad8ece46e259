import pytest


@pytest.fixture
def make_folder(tmp_path):
    """Writes {file name: text or bytes} into a folder, byte for byte."""

    def make(files, name="graph"):
        folder = tmp_path / name
        folder.mkdir(parents=True)
        for file, content in files.items():
            (folder / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder

    return make
