"""Archives and compressed files, read as streams. Nothing is unpacked to disk."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import IO, Any, NoReturn, cast

lazy import pyarrow as pa

from clash_core.errors import InputError, UnrecognizedFileError
from clash_core.io import limits
from clash_core.io.decoding import read_bounded
from clash_core.io.limits import ResourceCounter
from clash_core.io.sources import BUFFER_BYTES, Source, split_path

_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    "gzip": lambda stream: gzip.GzipFile(fileobj=stream),
    "bzip2": bz2.BZ2File,
    "xz": lzma.LZMAFile,
    "zstd": lambda stream: pa.CompressedInputStream(_make_unseekable(stream), "zstd"),
}
_MAGIC_BYTES = {
    "zip": (b"PK\x03\x04", b"PK\x05\x06"),
    "gzip": (b"\x1f\x8b",),
    "bzip2": tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)),
    "xz": (b"\xfd7zXZ\0",),
    "zstd": (b"\x28\xb5\x2f\xfd",),
    "unsupported": (b"7z\xbc\xaf", b"Rar!\x1a"),
}
_COMPRESSED_TAR_SUFFIXES = (".tgz", ".tbz2", ".txz", ".tzst")
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zstd", *_COMPRESSED_TAR_SUFFIXES)
SUFFIXES = (".zip", ".tar", ".7z", ".rar", *COMPRESSED_SUFFIXES)
CORRUPTION_ERRORS = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError)


def detect_archive_format(head: bytes) -> str:
    """Return the archive or compression format of a file that starts with `head`, or "" if it has none.

    The formats are "zip", "tar", "gzip", "bzip2", "xz", "zstd", and "unsupported" for 7z and RAR.
    """
    for archive_format, signatures in _MAGIC_BYTES.items():
        if head.startswith(signatures):
            return archive_format
    return "tar" if head[257:262] == b"ustar" else ""


def iterate_members(
    archive_format: str, source: Source, stream: IO[bytes], counter: ResourceCounter
) -> Iterator[Source]:
    """Return the files in `stream`, the content of `source`. Each must be read before the next is requested.

    `archive_format` is a result of `detect_archive_format`, and "unsupported" raises `InputError`. A compressed file
    has one member, named without the compression suffix. `counter` receives the zip and tar member counts, and
    the number of bytes that decompression produces.
    """
    if archive_format == "unsupported":
        raise InputError(
            f"{source.label} is a 7z or RAR archive, which is not supported. Use a zip or a tar.gz.",
            "unsupported_archive",
            source.label,
        )
    if archive_format == "zip":
        return _iterate_zip_members(source, stream, counter)
    if archive_format == "tar":
        return _iterate_tar_members(source, stream, counter)
    decompressed = _make_unseekable(_DECOMPRESSORS[archive_format](stream), partial(counter.add, "bytes unpacked"))
    name = source.stem if source.suffix in COMPRESSED_SUFFIXES else source.name
    if source.suffix in _COMPRESSED_TAR_SUFFIXES:
        name += ".tar"
    return iter([replace(source, name=name, open=lambda: decompressed)])


def open_zip(label: str, stream: IO[bytes], counter: ResourceCounter) -> zipfile.ZipFile:
    """Return `stream` as a zip archive, after adding its member count and declared size to `counter`.

    Raise `InputError`, naming `label`, if a member is encrypted, or is neither stored nor deflated. An invalid
    archive raises `BadZipFile`. An unseekable `stream` is first read into memory.
    """
    data = stream if stream.seekable() else io.BytesIO(read_bounded(stream, label))
    try:
        archive = zipfile.ZipFile(data)
    except (NotImplementedError, ValueError, OverflowError) as error:
        raise zipfile.BadZipFile(str(error)) from None
    entries = archive.infolist()
    counter.add("files", len(entries))
    # zipfile never returns more than a member's declared size, so a zip bomb is rejected before it is read.
    counter.add("bytes unpacked", sum(entry.file_size for entry in entries))
    if any(entry.flag_bits & 1 for entry in entries):
        raise InputError(f"{label} needs a password. Zip the files again without one.", "encrypted_archive", label)
    if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
        raise InputError(
            f"{label} uses a compression other than Deflate. Use a plain zip or a tar.gz.",
            "unsupported_compression",
            label,
        )
    return archive


def _iterate_zip_members(source: Source, stream: IO[bytes], counter: ResourceCounter) -> Iterator[Source]:
    """Yield the files of the zip `stream`, sorted by path and without directory entries."""
    with open_zip(source.label, stream, counter) as archive:
        for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
            if not entry.filename.endswith(("/", "\\")):
                yield _build_member_source(source, entry.filename, partial(_open_member, archive, entry))


def _open_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    """Return an unseekable stream of `entry`. Raise `BadZipFile` if its header is invalid or unsupported."""
    try:
        return _make_unseekable(archive.open(entry))
    except (NotImplementedError, ValueError, OverflowError) as error:
        raise zipfile.BadZipFile(str(error)) from None


def _iterate_tar_members(source: Source, stream: IO[bytes], counter: ResourceCounter) -> Iterator[Source]:
    """Yield the regular files and links of a tar stream, and then read it to its end.

    Opening a link raises `UnrecognizedFileError`. Members are added to `counter`. Raise `tarfile.ReadError` for a
    header over 1 MB.
    """
    declared_sizes = ResourceCounter()
    header_bytes = 0  # bytes read beyond the previous member's content

    def count_header_bytes(size: int) -> None:
        """Add `size` to `header_bytes`, and raise `tarfile.ReadError` once that exceeds 1 MB."""
        # tarfile reads a long name or an extended header whole, whatever size it declares.
        nonlocal header_bytes
        header_bytes += size
        if header_bytes > limits.MB:
            raise tarfile.ReadError("a header is too long")

    with tarfile.open(fileobj=_make_unseekable(stream, count_header_bytes), mode="r|", bufsize=BUFFER_BYTES) as archive:
        for entry in archive:
            counter.add("files")
            declared_sizes.add("bytes unpacked", max(entry.size, 0))
            header_bytes = -entry.size
            if entry.issparse():
                counter.add("bytes unpacked", entry.size)
            if entry.isfile():
                yield _build_member_source(source, entry.name, partial(_make_unseekable, archive.extractfile(entry)))
            elif entry.issym() or entry.islnk():
                link = _build_member_source(source, entry.name, io.BytesIO)
                yield replace(link, open=partial(_reject_link, link.label))
    while stream.read(limits.MB):  # a checksum is verified only at the end of the stream
        pass


def _reject_link(label: str) -> NoReturn:
    """Raise `UnrecognizedFileError` for the tar member `label`, a link whose target a stream cannot seek to."""
    message = f"{label}: a link, which is not followed in an archive. Use tar --dereference --hard-dereference."
    raise UnrecognizedFileError(message, "archive_link", label)


def _build_member_source(archive: Source, path: str, opener: Callable[[], IO[bytes]]) -> Source:
    """Return the source for the member at `path` in `archive`, which counts as one of its directories.

    `opener` returns the member's stream. The source is marked as not named by the user.
    """
    *directory, name = parts = split_path(path)
    label = "/".join([archive.label, *parts])
    return Source(
        label,
        (*archive.directory, archive.name, *directory),
        name,
        archive.root_depth,
        is_explicit=False,
        input=archive.input,
        open=opener,
    )


class _UnseekableStream(io.RawIOBase):
    """A stream that cannot seek, because a seek in a compressed stream restarts decompression."""

    def __init__(self, stream: Any, on_read: Callable[[int], None] | None) -> None:
        self._stream = stream
        self._on_read = on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Read at most 256 KB into `buffer`, pass the byte count to `on_read`, and return that count."""
        data = self._stream.read(min(len(buffer), limits.MB // 4))
        if self._on_read:
            self._on_read(len(data))
        buffer[: len(data)] = data
        return len(data)


def _make_unseekable(stream: Any, on_read: Callable[[int], None] | None = None) -> IO[bytes]:
    """Return a buffered, unseekable view of `stream` that passes the size of each read to `on_read`."""
    return cast(IO[bytes], io.BufferedReader(_UnseekableStream(stream, on_read), BUFFER_BYTES))
