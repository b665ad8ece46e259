import functools
import hashlib
import threading
from dataclasses import replace
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from kgflat.errors import KGFlatError
from kgflat.graph import BENCHMARKS, download, load_graph

FILES = {"train.tsv": "a\tr\tb\n", "test.tsv": "b\tr\ta\n", "entity2text.txt": "a\tAda\n"}
CHECKSUMS = {
    "train.tsv": "sha256:" + hashlib.sha256(FILES["train.tsv"].encode()).hexdigest(),
    "test.tsv": "sha256:" + hashlib.sha256(FILES["test.tsv"].encode()).hexdigest(),
    "entity2text.txt": "git-blob:470aba18bece31cc45a74780bdd3c7c8159ab5bf",  # from git hash-object
}


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def served(make_folder, tmp_path, monkeypatch):
    """The folder of a loopback server, at which every benchmark points."""
    folder = make_folder(FILES, "served")
    monkeypatch.setenv("KGFLAT_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), functools.partial(QuietHandler, directory=folder)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        for name, benchmark in BENCHMARKS.items():
            monkeypatch.setitem(BENCHMARKS, name, replace(benchmark, url=url, checksums=CHECKSUMS))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder
        server.shutdown()


def test_a_benchmark_downloads_once_with_progress_on_stderr(served, tmp_path, capsys):
    graph = load_graph("umls")
    assert (graph.name, graph.entity_names) == ("UMLS", ("Ada", "b"))
    assert graph.facts("test") == [("b", "r", "a")]
    output = capsys.readouterr()
    assert "UMLS/train.tsv: 100%" in output.err
    assert not output.out
    for path in served.iterdir():
        path.unlink()
    assert download("UMLS") == tmp_path / "data" / "UMLS"
    assert {path.name for path in download("UMLS").iterdir()} == set(FILES)


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("message", ["does not match its checksum", "HTTP 404"])
def test_a_failed_download_leaves_nothing_that_loads_and_can_be_resumed(served, tmp_path, file, message):
    if "404" in message:
        (served / file).unlink()
    else:
        (served / file).write_text("x\ty\tz\n")
    with pytest.raises(KGFlatError, match=f"{file}.*{message}"):
        load_graph("UMLS")
    folder = tmp_path / "data" / "UMLS"
    assert {path.name for path in folder.iterdir()} <= set(FILES) - {file}
    with pytest.raises(KGFlatError, match="holds no graph"):
        load_graph(folder)
    (served / file).write_bytes(FILES[file].encode())
    assert load_graph("UMLS").entity_names == ("Ada", "b")


def test_a_connection_that_breaks_is_named(tmp_path, monkeypatch):
    def hang_up(self):
        self.send_response(200)
        self.send_header("Content-Length", "1000")
        self.end_headers()
        self.wfile.write(b"a\t")

    monkeypatch.setattr(QuietHandler, "do_GET", hang_up)
    with pytest.raises(KGFlatError, match=r"cannot download http://127.*without a network"):
        load_graph("UMLS")
    assert not list((tmp_path / "data" / "UMLS").iterdir())


def test_a_complete_folder_is_used_without_checksums(make_folder):
    make_folder(FILES | {"entity2text.txt": "a\tMine\n"}, "data/UMLS")
    assert load_graph("UMLS").entity_names == ("Mine", "b")


def test_another_version_is_neither_completed_nor_overwritten(make_folder):
    folder = make_folder({"train.tsv": "x\ty\tz\n"}, "data/UMLS")
    with pytest.raises(KGFlatError, match=r"train\.tsv is not the published one"):
        download("UMLS")
    assert [path.read_text() for path in folder.iterdir()] == ["x\ty\tz\n"]


def test_an_unwritable_data_folder_is_named(tmp_path):
    (tmp_path / "data").write_text("a file is in the way")
    with pytest.raises(KGFlatError, match="set KGFLAT_DATA"):
        download("UMLS")


def test_nell_one_asks_for_tails_only_by_name_and_by_path():
    assert load_graph("nell-one").directions == load_graph(download("NELL-One")).directions == ("tail",)
    assert load_graph("WN18RR").directions == ("tail", "head")


def test_an_unknown_benchmark_lists_the_known_ones():
    with pytest.raises(KGFlatError, match="'YAGO'; choose from WN18RR"):
        download("YAGO")
