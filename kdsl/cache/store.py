"""Bytes on disk by key. Any of them may be lost or damaged at any time, which a reader sees as their absence."""

import contextlib
import hashlib
import os
import re
import stat
import tempfile
from pathlib import Path

MAX_BYTES = 256 << 20
_SHARDS = 64  # each keeps to its own share of the bound, so that a write looks at few files
_BLOCK_BYTES = 4096  # the least that a file takes
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_OUR_FILE = re.compile(r"[0-9a-f]{64}\..*kdsl")  # the folder may hold other things too


def key_of(*parts: object) -> str:
    """The parts are plain data, whose `repr` says everything about them."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def read(key: str) -> bytes | None:
    try:
        with (path := _path(key)).open("rb") as file:
            if not _is_trusted(os.fstat(file.fileno())):
                return None
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used go first
    return content if checksum == _checksum(key, content) else None


def write(key: str, content: bytes) -> None:
    """Readers see all of it or nothing. What a killed writer leaves is evicted like an entry."""
    with contextlib.suppress(OSError):
        path = _path(key)
        path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(path.suffix, f"{key}.", path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, content) + content)
            os.replace(draft, path)
        except OSError:
            os.unlink(draft)
        _evict(path.parent)


def sizes() -> dict[Path, int]:
    """Of all our files, in bytes."""
    found = {}
    for path in (path for shard in range(_SHARDS) for path in (folder() / f"{shard:02}").glob("*")):
        with contextlib.suppress(FileNotFoundError):
            if _OUR_FILE.fullmatch(path.name):
                found[path] = path.stat().st_size
    return found


def clear() -> list[int]:
    """Returns the sizes of the files that it removed."""
    for path in (found := sizes()):
        path.unlink(missing_ok=True)
    return list(found.values())


def _path(key: str) -> Path:
    return folder() / f"{int(key, 16) % _SHARDS:02}" / f"{key}.kdsl"


def folder() -> Path:
    if chosen := os.environ.get("KDSL_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    for base in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(base):
            return Path(base, "kdsl")
    raise FileNotFoundError("this user has no home folder")


def _is_trusted(status: os.stat_result) -> bool:
    """Entries hold machine code, so no other user may have written them."""
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _evict(shard: Path) -> None:
    files = []
    for entry in list(os.scandir(shard)):
        with contextlib.suppress(FileNotFoundError):  # another process is evicting too
            if _OUR_FILE.fullmatch(entry.name):
                files.append((entry.stat().st_mtime_ns, max(entry.stat().st_size, _BLOCK_BYTES), entry.path))
    room = MAX_BYTES // _SHARDS
    for _, size, path in sorted(files, reverse=True):
        if size <= room:
            room -= size
        else:
            Path(path).unlink(missing_ok=True)
