"""Writing a file so that a failure leaves the old one whole."""

import os
import secrets
from pathlib import Path

# What a killed process may leave behind.
PARTIAL_FILES = ".*.partial"


def write_atomically(path: Path, content: bytes | memoryview | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)
