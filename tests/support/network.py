"""An environment in which a request that misses its loopback mock fails, in this process and in its children."""

import atexit
import json
import os
import socket

_SAVED_PROXIES_VARIABLE = "CLASH_TEST_SAVED_PROXIES"  # a variable, because xdist workers inherit the blocking proxies


def block_external_requests() -> None:
    """Set the proxy variables and `HF_ENDPOINT` to a loopback port that refuses connections."""
    saved_proxies = {name: value for name, value in os.environ.items() if _is_proxy_variable(name)}
    os.environ.setdefault(_SAVED_PROXIES_VARIABLE, json.dumps(saved_proxies))
    closed_socket = socket.socket()
    closed_socket.bind(("127.0.0.1", 0))  # bound without listening, so no other process can take the port
    atexit.register(closed_socket.close)
    closed_url = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), closed_url)
    proxies["no_proxy"] = "127.0.0.1,localhost"
    os.environ |= proxies | {name.upper(): value for name, value in proxies.items()}
    os.environ["HF_ENDPOINT"] = closed_url


def build_installer_environment() -> dict[str, str]:
    """Return the environment with the user's own proxy variables restored, so that pip can reach its index."""
    environment = {name: value for name, value in os.environ.items() if not _is_proxy_variable(name)}
    return environment | json.loads(os.environ[_SAVED_PROXIES_VARIABLE])


def _is_proxy_variable(name: str) -> bool:
    return name.lower().endswith("_proxy")
