"""Fetching a data set, from a server of the test's own on loopback."""

import functools
import hashlib
import http.server
import io
import tarfile
import threading
import types
import zipfile

import pytest

from pclp_jax import config, config_files
from pclp_jax.errors import UserError
from pclp_jax.readers import download
from tests.support import pclp, picture, write

VOC = "data/VOCdevkit/VOC2012"


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_request(self, code, size="-"):
        self.server.served += [self.path] if code == 200 else []

    def log_error(self, *_):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """`publish` swaps a data set's archives for small ones, under the same addresses."""
    folder = tmp_path / "mirror"
    server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
    server.served = []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("PCLP_DATA_MIRROR", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("PCLP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.chdir(tmp_path)

    def publish(path, contents, flat=False):
        real, archives = download.DOWNLOADS[path], []
        for archive, data in zip(real.archives, contents, strict=True):
            place = folder / (archive.name if flat else archive.url.split("/", 3)[3])
            place.parent.mkdir(parents=True, exist_ok=True)
            place.write_bytes(data)
            archives.append(archive._replace(size=len(data), sha256=hashlib.sha256(data).hexdigest()))
        monkeypatch.setitem(download.DOWNLOADS, path, real._replace(archives=tuple(archives)))

    yield types.SimpleNamespace(publish=publish, served=server.served, folder=folder, data=tmp_path / "cache/data")
    server.shutdown()
    server.server_close()


def tarred(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, name)
    return buffer.getvalue()


@pytest.fixture
def voc(tmp_path):
    jpeg = picture(tmp_path / "a.jpg").read_bytes()
    members = {f"JPEGImages/{name}.jpg": jpeg for name in "abc"}
    members |= {"ImageSets/Main/cat_train.txt": b"a 1\nb -1\n", "ImageSets/Main/cat_val.txt": b"c 1\n"}
    return tarred({f"VOCdevkit/VOC2012/{name}": data for name, data in members.items()})


CHECK = ("check", "--config=voc", "--config.data.labeled_fraction=1")


def test_voc_is_announced_fetched_once_and_read(mirror, voc, capsys, caplog):
    mirror.publish(VOC, [voc])
    for more in ([], ["--config.data.download=False"]):
        counts = pclp(capsys, *CHECK, *more)
        assert (counts["labeled"], counts["test"], counts["positives"]) == (2, 1, {"cat": 1})
    assert mirror.served == ["/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar"]
    assert caplog.text.count("Fetching 0.0 GB") == 1
    assert [path.name for path in mirror.data.glob("[!.]*")] == ["voc2012"]


def test_nothing_is_fetched_if_forbidden_or_for_another_path(mirror, voc, capsys):
    mirror.publish(VOC, [voc])
    assert "VOC2012 does not exist" in pclp(capsys, *CHECK, "--config.data.download=False", status=2)
    assert "elsewhere does not exist" in pclp(capsys, *CHECK, "--config.data.path=elsewhere", status=2)
    write(mirror.folder.parent / VOC / "mine.txt", "")
    assert download.locate(VOC) == VOC
    assert not mirror.served


def test_with_no_archive_to_be_had_the_message_ends_with_a_command_that_needs_none(mirror, capsys, caplog, monkeypatch):
    monkeypatch.setattr(download, "_check_room", lambda *_: None)
    message = pclp(capsys, *CHECK, status=2)
    assert "HTTP 404" in message and "set data.path" in message
    assert "Fetching 2.0 GB" in caplog.text and "ox.ac.uk" not in caplog.text + message
    *python, argument = message.splitlines()[-1].split()
    assert python == ["python", "-m", "pclp_jax.main"]
    offered = config.resolve(config_files.load(argument.removeprefix("--config=")))
    assert offered.data.path.startswith("generated:") and not offered.backbone.backbone().pretrained


def test_a_wrong_checksum_leaves_nothing(mirror, voc):
    mirror.publish(VOC, [voc], flat=True)
    next(mirror.folder.iterdir()).write_bytes(voc[:-1])
    with pytest.raises(UserError, match="checksum"):
        download.locate(VOC)
    assert not [path for path in mirror.data.rglob("[!.]*") if path.is_file()]


def test_a_member_cannot_leave_its_folder(mirror):
    mirror.publish(VOC, [tarred({"VOCdevkit/VOC2012/a": b"a", "../escaped": b"b"})])
    with pytest.raises(UserError, match="cannot be unpacked safely"):
        download.locate(VOC)
    assert [path.name for path in mirror.data.glob("[!.]*")] == ["voc2012-archives"]


def test_after_a_kill_only_the_missing_archives_are_fetched(mirror):
    members = ["annotations/a.json", "val2014/a.jpg", "train2014/a.jpg"]
    contents = list(map(zipped, members))
    mirror.publish("data/coco", contents, flat=True)
    write(mirror.data / "coco2014-archives/tmp0123", "half a download")
    write(mirror.data / ".0123abcd.partial.coco2014/train2014/half.jpg", "")
    (mirror.data / "coco2014-archives/val2014.zip").write_bytes(contents[1])
    assert download.locate("data/coco") == str(mirror.data / "coco2014")
    assert mirror.served == ["/annotations_trainval2014.zip", "/train2014.zip"]
    left = {path.relative_to(mirror.data).as_posix() for path in mirror.data.rglob("[!.]*") if path.is_file()}
    assert left == {f"coco2014/{name}" for name in members}


def test_a_small_disk_is_told_before_anything_is_fetched(mirror, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=30e9))
    with pytest.raises(UserError, match=r"need 40\.8 GB.*PCLP_CACHE"):
        download.locate("data/coco")
