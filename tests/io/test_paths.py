"""Choosing the format, open files, mapping, and never losing the old file."""

import gzip
import io
import os
import signal
import stat
import subprocess
import sys
import threading
import tracemalloc
import zipfile

import numpy as np
import pytest

import ctensor as ct
from tests.io.support import FIXTURES, loaded, saved
from tests.support import assert_same

EXTENSIONS = [".pth", ".npy", ".npz", ".safetensors"]
VALUES = np.arange(6.0).reshape(2, 3)
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


def payload(extension, values=VALUES):
    return ct.tensor(values) if extension.lower() == ".npy" else {"x": ct.tensor(values)}


def format_of(path):
    if zipfile.is_zipfile(path):
        return ".pth" if b"data.pkl" in path.read_bytes() else ".npz"
    return ".npy" if path.read_bytes().startswith(b"\x93NUMPY") else ".safetensors"


def run_python(code, *arguments):
    command = [sys.executable, "-c", f"import sys, ctensor as ct\n{code}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("extension", [*EXTENSIONS, ".pt", ".PT", ".NPY", ".Npz", ".SafeTensors"])
def test_the_extension_picks_the_format_and_the_content_is_enough(extension, tmp_path):
    path, obj = tmp_path / f"a{extension}", payload(extension)
    for arguments in (obj, path), (str(path), obj), (obj, os.fsencode(path)):
        ct.save(*arguments)
        assert os.listdir(tmp_path) == [path.name]
        assert format_of(path) == {".pt": ".pth"}.get(extension.lower(), extension.lower())
        misnamed = path.rename(tmp_path / "b.npz")
        assert_same(ct.load(misnamed), obj, as_is=True)
        misnamed.unlink()


def test_without_a_known_extension_the_order_decides(tmp_path):
    ct.save(ct.tensor(VALUES), tmp_path / "a.bin")
    ct.save(tmp_path / "b.bin", ct.tensor(VALUES))
    ct.save("only a string", tmp_path / "c")
    formats = {path.name: format_of(path) for path in tmp_path.iterdir()}
    assert formats == {"a.bin": ".pth", "b.bin.npy": ".npy", "c": ".pth"}
    stream = io.BytesIO()
    ct.save(stream, ct.tensor(VALUES))
    assert_same(np.load(io.BytesIO(stream.getvalue())), VALUES, as_is=True)


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("opener", [open, gzip.open, io.FileIO])
@pytest.mark.parametrize("prefix", [b"", b"prefix"])
def test_open_files_are_used_from_where_they_stand(extension, opener, prefix, tmp_path):
    path, obj = tmp_path / f"a{extension}", payload(extension)
    with opener(str(path), "wb") as file:
        file.write(prefix)
        ct.save(obj, file)
    with opener(str(path), "rb") as file:
        file.read(len(prefix))
        assert_same(ct.load(file), obj, as_is=True)
        assert file.read() == b""


def test_arrays_one_after_another():
    stream = io.BytesIO(saved(VALUES, ".npy") + saved(-VALUES, ".npy"))
    assert_same(ct.load(stream), VALUES)
    assert_same(ct.load(stream), -VALUES)


def test_a_second_archive_is_not_taken_for_the_first():
    with pytest.raises(ValueError, match="another archive"):
        loaded(saved(1) + saved(2))


class Trickle(io.RawIOBase):
    """Moves a few bytes at a time, and cannot seek."""

    def __init__(self, name):
        self.name, self.data = name, bytearray()

    def write(self, data):
        self.data += data[:7]
        return len(data[:7])

    def readinto(self, target):
        count = min(len(target), len(self.data), 7)
        target[:count], self.data = self.data[:count], self.data[count:]
        return count


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_streams_that_cannot_seek(extension):
    stream = Trickle(f"a{extension}")
    ct.save(payload(extension), stream)
    assert_same(ct.load(stream), payload(extension), as_is=True)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ct.save(1, 2), "path or a binary file"),
        (lambda: ct.load(None), "path or a binary file"),
        (lambda: ct.save(1, io.StringIO()), "text mode"),
        (lambda: ct.load(io.StringIO("x")), "text mode"),
    ],
)
def test_what_is_no_binary_file(call, cause):
    with pytest.raises(TypeError, match=cause):
        call()


def test_bad_file_arguments(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"a\.pth'"):
        ct.save(1, tmp_path / "missing" / "a.pth")
    for path in tmp_path, f"{tmp_path}/missing/", "":
        with pytest.raises(OSError, match="Errno"):
            ct.save(1, path)
    with pytest.raises(ValueError, match="mmap=True needs"):
        loaded(saved(1), mmap=True)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_mmap_reads_nothing_and_never_changes_the_file(extension, tmp_path):
    path, values = tmp_path / f"a{extension}", np.arange(500_000.0)
    ct.save(payload(extension, values), path)
    ct.load(path, mmap=True)  # Imports are not the file's doing.
    tracemalloc.start()
    result = ct.load(path, mmap=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 10
    tensor = result if extension == ".npy" else result["x"]
    tensor[0] = -1
    assert_same(ct.load(path), payload(extension, values), as_is=True)
    if os.name == "posix":
        ct.save(payload(extension), path)
    assert_same(tensor[1:], values[1:])


def test_mmap_of_unaligned_data(tmp_path):
    np.savez(tmp_path / "a.npz", x=VALUES, yy=VALUES)
    for path in tmp_path / "a.npz", FIXTURES / "torch-legacy.pth":
        assert_same(ct.load(path, mmap=True), ct.load(path), as_is=True)


@posix
def test_a_full_disk_leaves_the_old_files(tmp_path):
    paths = [tmp_path / f"a{extension}" for extension in EXTENSIONS]
    for path in paths:
        ct.save(payload(path.suffix), path)
    code = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for path in sys.argv[1:]:
    for size in 300, 300_000:
        try:
            ct.save(ct.ones(size) if path.endswith("npy") else {"x": ct.ones(size)}, path)
        except OSError:
            print("refused")
"""
    assert run_python(code, *paths).stdout.split() == ["refused"] * 8
    assert sorted(tmp_path.iterdir()) == sorted(paths)
    for path in paths:
        assert_same(ct.load(path), payload(path.suffix), as_is=True)


@posix
def test_a_killed_process_leaves_the_old_file(tmp_path):
    ct.save(payload(".pth"), tmp_path / "a.pth")
    code = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
ct.save(ct.ones(300_000), sys.argv[1])
"""
    assert run_python(code, tmp_path / "a.pth").returncode == -signal.SIGXFSZ
    assert_same(ct.load(tmp_path / "a.pth"), payload(".pth"), as_is=True)


def test_an_object_that_cannot_be_saved_writes_nothing(tmp_path):
    stream = io.BytesIO()
    for file in stream, tmp_path / "a.pth":
        with pytest.raises(TypeError, match="lock"):
            ct.save([ct.ones(3), threading.Lock()], file)
    assert not stream.getvalue()
    assert not os.listdir(tmp_path)


def test_saving_at_exit_and_without_pytorch(tmp_path):
    code = """
import atexit
sys.modules["torch"] = None
ct.load(sys.argv[2])
atexit.register(ct.save, ct.arange(500_000), sys.argv[1])
"""
    assert run_python(code, tmp_path / "a.pth", FIXTURES / "torch-zip.pth").stderr == ""
    assert_same(ct.load(tmp_path / "a.pth"), np.arange(500_000))


@posix
@pytest.mark.parametrize("extension", [".pth", ".safetensors"])
def test_modes_and_links_are_kept(extension, tmp_path):
    path, link = tmp_path / f"{'a' * 240}{extension}", tmp_path / f"link{extension}"
    (tmp_path / "plain").touch()
    ct.save({}, path)
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    ct.save(payload(extension), link)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert_same(ct.load(path), payload(extension), as_is=True)


@posix
@pytest.mark.parametrize("extension", [".pth", ".safetensors"])
def test_a_named_pipe_is_written_through(extension, tmp_path):
    pipe = tmp_path / f"pipe{extension}"
    os.mkfifo(pipe)
    writer = threading.Thread(target=ct.save, args=(payload(extension), pipe), daemon=True)
    writer.start()
    assert_same(ct.load(pipe), payload(extension), as_is=True)
    writer.join()
    assert pipe.is_fifo()
