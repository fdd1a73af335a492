"""The suite's guard against requests to real hosts. These tests connect only to the guard's own loopback port."""

import os
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from requests.utils import get_environ_proxies, select_proxy

from clash_core.reference import pins
from tests.support.network import build_installer_environment


def test_release_url_in_child_process_resolves_to_guard_proxy():
    script = "import sys, requests.utils as u; print(u.select_proxy(sys.argv[1], u.get_environ_proxies(sys.argv[1])))"
    output = subprocess.check_output([sys.executable, "-c", script, pins.BASE_URL], text=True)
    assert output.strip() == os.environ["HF_ENDPOINT"]


def test_loopback_url_resolves_to_no_proxy():
    url = os.environ["HF_ENDPOINT"]
    assert select_proxy(url, get_environ_proxies(url)) is None


def test_guard_proxy_on_connection_refuses():
    proxy = urlsplit(os.environ["HTTPS_PROXY"])
    assert proxy.hostname == "127.0.0.1"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((proxy.hostname, proxy.port), timeout=5)


def test_installer_environment_has_no_guard_proxy():
    assert build_installer_environment().get("HTTPS_PROXY") != os.environ["HTTPS_PROXY"]
