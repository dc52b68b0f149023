"""`neurorad serve` with all five processes."""

import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest

import neurorad
from neurorad.core.bundle import ModelStore
from neurorad.rpc.network import listen, second_port
from tests.stack import metric, served, wait_for


def services(launcher):
    children = psutil.Process(launcher.process.pid).children()
    return {child.cmdline()[-1]: child for child in children}


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_service_comes_back_and_ctrl_c_drains_all_five(stack, flair_file, tmp_path):
    with served(tmp_path, retry_s=0) as launcher, ThreadPoolExecutor() as pool:  # beside the shared stack
        rest, client = launcher.url("REST"), neurorad.Client(launcher.url("gRPC"))
        before = services(launcher)
        assert len(before) == 5
        for process in before.values():
            listening = {link.laddr.ip for link in process.net_connections() if link.status == "LISTEN"}
            assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}

        launcher.process.send_signal(signal.SIGSTOP)  # or the restart might fall between two looks
        try:
            before["preprocessing"].kill()
            wait_for(lambda: httpx.get(f"{rest}/readyz").status_code == 503)
        finally:
            launcher.process.send_signal(signal.SIGCONT)
        wait_for(lambda: httpx.get(f"{rest}/readyz").status_code == 200)

        after = services(launcher)
        after["preprocessing"].suspend()  # holds a request at its first stage
        admitted = pool.submit(client.predict, flair=flair_file)
        wait_for(lambda: metric(f"{rest}/metrics", "neurorad_requests_in_flight"))
        launcher.process.send_signal(signal.SIGINT)
        wait_for(lambda: pool.submit(client.models).exception())
        after["preprocessing"].resume()
        assert admitted.result().count > 0  # so the later stages outlived the gateway's drain
        assert launcher.process.wait(60) == 0
    assert all(map(has_ended, after.values()))
    assert "Traceback" not in launcher.log.read_text()
    assert not list((tmp_path / "data").iterdir())  # not even the killed service's folder


def test_no_service_outlives_a_killed_launcher(tmp_path):
    with served(tmp_path) as launcher:
        launcher.url("REST")
        children = services(launcher).values()
        launcher.process.kill()
        wait_for(lambda: all(map(has_ended, children)))
    assert not list((tmp_path / "data").iterdir())


def test_a_service_that_cannot_start_stops_all_with_its_sentence(tmp_path):
    broken = shutil.copytree(ModelStore().by_name("flair-lesions").folder, tmp_path / "model")
    Path(broken, "segmenter.onnx").write_bytes(b"damaged")
    with served(tmp_path, "--models", broken) as launcher:
        assert launcher.process.wait(120) == 2
    (sentence,) = launcher.log.read_text().splitlines()
    assert "does not match its checksum" in sentence


@pytest.mark.parametrize("arguments", [["--port"], ["--grpc-port"], ["classification", "--port"]])
def test_a_taken_port_gets_one_sentence(tmp_path, arguments):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with served(tmp_path, *arguments, str(port)) as server:
            assert server.process.wait(60) == 2
    assert (
        server.log.read_text()
        == f"Cannot listen on 127.0.0.1:{port} (address already in use); choose another.\n"
    )


def test_the_second_port_follows_from_the_first_unless_it_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert second_port("127.0.0.1", port - 10_000, None) == 0
    assert second_port("127.0.0.1", port - 10_000, None) == port
    assert second_port("127.0.0.1", 60_000, None) == 0


def test_answers_are_not_held_back_by_nagles_algorithm():
    with listen("127.0.0.1", 0) as server, socket.create_connection(server.getsockname()):
        accepted, _ = server.accept()
        with accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
