"""The files that a run works on, each made when it is first needed, and how long a measurement lasts."""

import contextlib
import os
import random
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from .processes import BENCH, LAPIO, PATIENCE_SECONDS, Failure, built, output, program, started

FILES = {"1k.bin": 1 << 10}
LARGE_FILES = {"16m.bin": 16 << 20, "64m.bin": 64 << 20}
# lapio does not cache a file so new that its timestamp could hide another change.
RIPE_SECONDS = 2.5
# A folder with this many files is kept between runs, since removing it can take minutes.
KEPT_FILES = 10_000
SLOW_DISK_DELAY_US = 2000
BLOCK, BLOCKS = 4096, 65536
CIPHER, KEY_EXCHANGE = "TLS_AES_128_GCM_SHA256", "X25519"


@dataclass
class Workspace:
    folder: Path
    seconds: float
    quick: bool
    _made: set[Path] = field(default_factory=set)

    def _subfolder(self, name: str | Path) -> Path:
        path = self.folder / name
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(0o755)
        return path

    def _filled(self, name: str | Path, files: Iterable[tuple[str, bytes]]) -> Path:
        """Files that all may read: in the page cache, written back, and old enough to be cached."""
        root = self._subfolder(name)
        if root not in self._made:
            for file, content in files:
                (root / file).write_bytes(content)
                (root / file).chmod(0o644)
            ripe = time.monotonic() + RIPE_SECONDS
            output(["sync", "--file-system", root], PATIENCE_SECONDS)
            time.sleep(max(0, ripe - time.monotonic()))
            self._made.add(root)
        return root

    @property
    def site(self) -> Path:
        return self._filled("site", ((name, os.urandom(size)) for name, size in (FILES | LARGE_FILES).items()))

    def numbered(self, count: int, size: int) -> Path:
        """A folder of random files, from 0.bin on."""
        root = (BENCH / "target/files" if count >= KEPT_FILES else self.folder) / f"{count}x{size}"
        if (root / f"{count - 1}.bin").exists():
            return root
        return self._filled(root, ((f"{number}.bin", os.urandom(size)) for number in range(count)))

    def text(self, size: int) -> Path:
        """A folder with 0.html, which compresses to about a third, as markup and scripts do."""
        source = random.Random(1)
        words = [source.randbytes(source.randint(1, 4)).hex() for _ in range(400)]
        return self._filled(f"text-{size}", [("0.html", " ".join(source.choices(words, k=size)).encode()[:size])])

    def _certificate(self, name: str, *kind: str) -> Path:
        """A folder with cert.pem and key.pem, which any user may read."""
        folder = self._subfolder(name)
        key = ["-newkey", *kind, "-nodes", "-keyout", folder / "key.pem"]
        names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
        output(["openssl", "req", "-x509", *key, *names, "-days", 2, "-out", folder / "cert.pem"])
        for file in folder.iterdir():
            file.chmod(0o644)
        return folder

    @cached_property
    def tls(self) -> Path:
        return self._certificate("tls", "ec", "-pkeyopt", "ec_paramgen_curve:P-256")

    @cached_property
    def tls_rsa(self) -> Path:
        return self._certificate("tls-rsa", "rsa:2048")

    @cached_property
    def public_lapio(self) -> Path:
        """A copy that any user may run, wherever the project is checked out."""
        copy = Path(shutil.copy(built(LAPIO), self.folder))
        copy.chmod(0o755)
        return copy

    @cached_property
    def numbered_blocks(self) -> Path:
        """A file in which each block begins with its number."""
        path, filler = self.folder / "blocks", os.urandom(BLOCK - 8)
        with path.open("wb") as file:
            file.writelines(number.to_bytes(8, "little") + filler for number in range(BLOCKS))
            file.flush()
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return path

    @contextlib.contextmanager
    def mounted(self, source: object, *options: str) -> Iterator[Path]:
        mount = Path(tempfile.mkdtemp(dir=self.folder))
        output(["mount", *options, source, mount])
        try:
            yield mount
        finally:
            output(["umount", "--lazy", mount])

    def overlay(self, lower: Path) -> contextlib.AbstractContextManager[Path]:
        """A folder as a container's image holds it."""
        upper, work = (Path(tempfile.mkdtemp(dir=self.folder)) for _ in range(2))
        upper.chmod(0o755)
        return self.mounted("overlay", "-t", "overlay", "-o", f"lowerdir={lower},upperdir={upper},workdir={work}")

    @cached_property
    def _slow_files(self) -> Path:
        folder, sizes = self._subfolder("slow-files"), {"1k.bin": 1 << 10, **LARGE_FILES}
        for name in sizes:
            # Copies, since a link would change the original's timestamp.
            shutil.copy(self.site / name, folder / (f"cold-{name}" if name in LARGE_FILES else name))
        for number in range(8):
            os.link(folder / "cold-64m.bin", folder / f"cold-{number}.bin")
        os.sync()
        time.sleep(RIPE_SECONDS)
        return folder

    @cached_property
    def _slow_image(self) -> Path:
        files, folder = self._subfolder("image-files"), self._subfolder("image")
        for name, original in {"1k.bin": "1k.bin", "cold-0.bin": "64m.bin", "cold-1.bin": "64m.bin"}.items():
            shutil.copy2(self.site / original, files / name)
        output(["mkfs.ext4", "-q", "-b4096", "-d", files, folder / "cold.img", "256M"], PATIENCE_SECONDS)
        time.sleep(RIPE_SECONDS)
        return folder

    @contextlib.contextmanager
    def slow_local_disk(self, image: Path | None = None) -> Iterator[Path]:
        """A new mount of ext4 on a slow block device: local, with the page cache and the kernel's read-ahead. Unless
        `image` is a folder with another cold.img, it has 1k.bin, and cold-0.bin and cold-1.bin like the site's 64m.bin."""
        with self.slow_disk(image or self._slow_image) as slow:
            device = output(["losetup", "-rf", "--show", "--direct-io=on", slow / "cold.img"]).decode().strip()
            try:
                with self.mounted(device, "-o", "ro") as root:
                    yield root
            finally:
                output(["losetup", "-d", device])

    @contextlib.contextmanager
    def slow_disk(self, source: Path | None = None) -> Iterator[Path]:
        """A new FUSE mount, so nothing is cached. Files named cold* are slow. Without a `source` it has 1k.bin,
        cold-16m.bin, cold-64m.bin and cold-0.bin to cold-7.bin (64 MiB each), with the bytes of the site's."""
        mount = self._subfolder("slow")
        settings = [f"SOURCE={source or self._slow_files}", f"DELAY_US={SLOW_DISK_DELAY_US}"]
        options = "allow_other,max_idle_threads=64,max_threads=64"
        with started(["env", *settings, program("slowdisk"), "-f", "-o", options, mount]) as disk:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not mount.is_mount():
                if disk.poll() is not None or time.monotonic() > deadline:
                    raise Failure("the slow disk did not mount (it needs root and /dev/fuse)")
                time.sleep(0.005)
            try:
                yield mount
            finally:
                output(["fusermount3", "-uz", mount])
