"""The helpers that start servers, which every test with a real server relies on."""

import socket

import pytest

from tests.cluster.servers import free_port, running


def test_a_free_port_is_given_to_nobody_else_until_its_server_starts():
    ports = {free_port() for _ in range(50)}
    assert len(ports) == 50
    for _ in range(2000):
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert other.getsockname()[1] not in ports

    address = "127.0.0.1", ports.pop()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)
    with socket.create_server(address), socket.create_connection(address) as client:
        assert client.getpeername() == address


def test_a_failure_shows_the_log_of_the_server(tmp_path):
    log, command = tmp_path / "log", ("sh", "-c", "echo port in use; exit 1")
    with pytest.raises(AssertionError) as raised, running(log, *command) as server:
        assert server.wait() == 0
    assert raised.value.__notes__ == [f"{log} ends with:\nport in use\n"]
