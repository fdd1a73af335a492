"""The directories, access tokens and disk quotas of workspaces."""

import base64
import hashlib
import math
import os
import re
import secrets
from functools import partial
from pathlib import Path

from platformdirs import user_data_path

from clash_core.errors import InputError, LimitError
from clash_core.formatting import quote_value
from clash_core.workspace.store import Store, is_workspace, measure_disk_usage

DATA_DIRECTORY_VARIABLE = "CLASH_DATA_DIR"
DEFAULT_QUOTAS_GB = frozendict({"CLASH_WORKSPACE_GB": 5, "CLASH_SERVER_GB": 50})  # defaults, by environment variable
TOKEN_PATTERN = re.compile("[A-Z2-7]{24}")  # 120 bits


def generate_token() -> str:
    """Return a random token for a new private workspace."""
    return base64.b32encode(secrets.token_bytes(15)).decode()


def format_recovery_code(token: str) -> str:
    """Return `token` in hyphenated groups of four characters."""
    return "-".join(re.findall(".{4}", token))


def parse_recovery_code(code: str) -> str:
    """Return the token that a user typed as `code`, or raise `InputError` if no workspace has that token.

    Case and separators are ignored, and 0, 1 and 8 are read as O, I and B.
    """
    # Base32 has no 0, 1 or 8, so those are typos for the letters that they resemble.
    token = re.sub(r"[\W_]", "", code).upper().translate(str.maketrans("018", "OIB"))
    if not (TOKEN_PATTERN.fullmatch(token) and is_workspace(open_private_store(token).directory)):
        message = "No workspace on this server has that code. It has six groups of four letters and digits."
        raise InputError(message, "unknown_recovery_code")
    return token


def get_private_root() -> Path:
    """Return the parent directory of all private workspaces, under `CLASH_DATA_DIR` or the user's data directory."""
    return Path(os.environ.get(DATA_DIRECTORY_VARIABLE) or user_data_path("clash-audit")) / "workspaces"


def open_private_store(token: str) -> Store:
    """Return the store of the private workspace of `token`, which need not exist yet.

    Adding files to it checks both quotas of `get_quotas_gb`.
    """
    # The directory name is a hash, so a token never forms a path, and a listing reveals no token.
    directory = get_private_root() / hashlib.sha256(token.encode()).hexdigest()[:24]
    return Store(directory, partial(_check_quotas, directory, private=True))


def open_shared_store(directory: Path) -> Store:
    """Return the store of the shared workspace in `directory`, which need not exist yet.

    Adding files to it checks the quota of one workspace.
    """
    return Store(directory, partial(_check_quotas, directory, private=False))


def list_private_directories() -> list[Path]:
    """Return the directories of all private workspaces, sorted."""
    return sorted(filter(is_workspace, get_private_root().glob("*")))


def get_quotas_gb() -> list[float]:
    """Return the disk quota of one workspace, and that of all private workspaces together.

    Raise `InputError` if the environment variable of either is not a number of at least 0.
    """
    quotas = []
    for name, default in DEFAULT_QUOTAS_GB.items():
        text = os.environ.get(name) or str(default)
        try:
            quota = float(text)
        except ValueError:
            quota = math.nan
        if math.isnan(quota) or quota < 0:
            raise InputError(f"{name} is {quote_value(text)}. Set it to a number of gigabytes.", "invalid_quota")
        quotas.append(quota)
    return quotas


def _check_quotas(directory: Path, *, private: bool) -> None:
    """Raise `LimitError` if `directory` exceeds its quota or, if it is `private`, the server exceeds its quota."""
    workspace_quota_gb, server_quota_gb = get_quotas_gb()
    if measure_disk_usage(directory) > workspace_quota_gb * 2**30:
        raise LimitError(
            f"The workspace would exceed its quota of {workspace_quota_gb:g} GB, so nothing was added. "
            "Remove some runs.",
            "workspace_quota_exceeded",
        )
    if private and sum(map(measure_disk_usage, list_private_directories())) > server_quota_gb * 2**30:
        raise LimitError(
            f"The server's workspaces would exceed their quota of {server_quota_gb:g} GB, so nothing was added. "
            "Remove some runs, or ask its host for more disk space.",
            "server_quota_exceeded",
        )
