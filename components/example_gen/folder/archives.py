"""Unpacks zip and tar archives into the cache, within the recipe's limits.

The cache is `~/.cache/cropline/unpacked`, or below `XDG_CACHE_HOME`, and can be deleted between
runs. An archive is refused if a member or a link leads outside it.
"""

import errno
import gzip
import lzma
import os
import posixpath
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple, Self

from components.core import progress
from components.core.errors import InputError
from components.core.limits import TAR_HEADER_BYTES
from components.core.recipe.data import Limits
from components.core.storage import files
from components.core.storage.store import check_depth
from components.example_gen.folder import unpacking

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
# Below this size, an archive may have been compressed by any ratio.
_HARMLESS_BYTES = 100 << 20
# tarfile reads these into memory whole.
_LONG_HEADERS = (
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
)
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,  # For a password, or a compression that Python lacks.
    UnicodeError,
)


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]
    link: str | None = None  # The member that it stands for.


def is_archive(path: str) -> bool:
    return path.lower().endswith(SUFFIXES) and files.info(path) is not None


def folder_of(path: str, limits: Limits) -> str:
    return str(unpacking.unpacked(path, partial(_unpack, path, limits)))


def _unpack(path: str, limits: Limits, folder: Path) -> None:
    info = files.info(path)
    size = info.size if info else 0
    links, written = {}, 0
    try:
        with files.reading(path) as file, progress.track("Unpacking", size) as advance:
            members = _of_tar(path, file)
            if path.lower().endswith(".zip"):
                # A zip file lists its members first, so one past a limit is refused at once.
                listed = list(_of_zip(file))
                _check_limits(path, size, len(listed), sum(m.size for m in listed), limits)
                members = iter(listed)
            for number, member in enumerate(members, 1):
                written += member.size
                _check_limits(path, size, number, written, limits)
                name = _inside(path, member.name)
                if member.link is not None:
                    links[name] = _inside(path, member.link, f"a link, {member.name}, to")
                elif source := member.open():
                    _write(source, folder / name)
                advance(file.tell())
        for name, target in links.items():
            # A link to a folder or to nothing would lose images without a word.
            if not (folder / target).is_file():
                raise InputError(f"{path} has a link, {name}, to no file. Unpack it yourself.")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.link(folder / target, folder / name)
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        name = os.path.relpath(error.filename2 or error.filename, folder)
        raise InputError(f"{path} holds {name} twice. Pack it again.") from None
    except (*_DAMAGE, OSError) as error:
        code = getattr(error, "errno", None)
        if code == errno.ENAMETOOLONG:
            raise InputError(f"{path} holds a name that is too long for this disk.") from None
        # A wrong offset in a zip file fails as an invalid seek, and bad bzip2 data has no code.
        if code not in (None, errno.EINVAL):
            raise
        cause = " ".join(str(error).split())
        raise InputError(f"{path} is damaged, cut short or encrypted: {cause}") from None


def _of_zip(file: IO[bytes]) -> Iterator[_Member]:
    archive = zipfile.ZipFile(file)
    for member in archive.infolist():
        name, link = member.filename, None
        # macOS writes UTF-8 without saying so, and Python then takes it for code page 437.
        with suppress(UnicodeError):
            name = name if member.flag_bits & 0x800 else name.encode("cp437").decode()
        if stat.S_ISLNK(member.external_attr >> 16) and member.file_size < 1 << 12:
            link = posixpath.join(posixpath.dirname(name), archive.read(member).decode())
        if not name.endswith(("/", "\\")):
            yield _Member(name, member.file_size, partial(archive.open, member), link)


def _of_tar(path: str, file: IO[bytes]) -> Iterator[_Member]:
    class Header(tarfile.TarInfo):
        @classmethod
        def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
            header = super().frombuf(buf, encoding, errors)
            if header.type in _LONG_HEADERS and header.size > TAR_HEADER_BYTES:
                raise InputError(
                    f"{path} has a header of {header.size:,} bytes, and one may have "
                    f"{TAR_HEADER_BYTES:,}. Pack it again."
                )
            return header

    with tarfile.open(fileobj=file, mode="r:*", tarinfo=Header) as archive:
        for member in archive:
            near = posixpath.dirname(member.name) if member.issym() else ""
            link = posixpath.join(near, member.linkname) if member.linkname else None
            if member.isfile() or link:
                yield _Member(member.name, member.size, partial(archive.extractfile, member), link)
            else:  # A folder or a device, which counts against the limits and isn't unpacked.
                yield _Member(".", member.size, lambda: None)
        # tarfile takes a file that breaks off in a header for one that has ended.
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it has no end mark")


def _check_limits(path: str, size: int, number: int, unpacked: int, limits: Limits) -> None:
    ratio = unpacked // max(size, 1) if unpacked > _HARMLESS_BYTES else 0
    for key, value, what in (
        ("archive_files", number, f"holds {number:,} files or more"),
        ("archive_bytes", unpacked, f"unpacks to {unpacked:,} bytes or more"),
        ("archive_ratio", ratio, f"unpacks to {ratio:,} times its size or more"),
    ):
        if value > getattr(limits, key):
            raise InputError(f"{path} {what}, past data.limits.{key} ({getattr(limits, key):,}).")


def _inside(path: str, name: str, what: str = "the member") -> str:
    plain = posixpath.normpath(name.replace("\\", "/"))
    if re.match(r"/|\.\.(/|$)|[A-Za-z]:/", plain) or "\0" in plain:
        raise InputError(f"{path} has {what} {name}, which lies outside the archive.")
    check_depth(path, plain)
    return plain


def _write(source: IO[bytes], target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    checksum = 0
    with source, target.open("wb") as file:
        while block := source.read(1 << 20):
            file.write(block)
            checksum = zlib.crc32(block, checksum)
    # A change is noticed by a file's time. An archive's own times are coarse, or all the same.
    os.utime(target, (0, checksum >> 1))
