"""Who can reach a launch. Each test tries only the ports of processes that it has started."""

import asyncio
import os
import socket
import ssl
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from distributed import Security
from distributed.comm import CommClosedError
from distributed.comm.tcp import TCPConnector, TLSConnector
from plan.launching import (
    PATIENCE,
    WINGRAD,
    attempts,
    family_of,
    job,
    lines,
    running,
    until,
)


def listening(family):
    found = []
    for process in family:
        with suppress(psutil.NoSuchProcess):
            found += [x.laddr for x in process.net_connections() if x.status == psutil.CONN_LISTEN]
    return found


def is_greeted(port, context=None):
    """A Dask server speaks first to a client that it accepts."""

    async def listen():
        connector = TCPConnector() if context is None else TLSConnector()
        comm = await connector.connect(f"127.0.0.1:{port}", ssl_context=context)
        try:
            await comm.write({"op": "identity"})
            return bool(await comm.read())
        finally:
            comm.abort()

    with suppress(CommClosedError, OSError):
        return asyncio.run(listen())
    return False


def trusting(security):
    """So that the server, and not the client, is the one to refuse."""
    context = security.get_connection_args("client")["ssl_context"]
    context.verify_mode = ssl.CERT_NONE
    return context


def page_from(port, context=None):
    with suppress(ConnectionError, ssl.SSLError):
        plain = socket.create_connection(("127.0.0.1", port), PATIENCE)
        with plain if context is None else context.wrap_socket(plain) as connection:
            connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            return connection.recv(4) == b"HTTP"
    return False


def test_no_port_of_a_launch_serves_a_client_without_its_key(plan):
    waits = "env > environment; until [ -e go ]; do sleep 0.1; done"
    plan([job("a", waits)])
    scratch = Path("scratch").absolute()
    scratch.mkdir()
    keyless = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    keyless.check_hostname, keyless.verify_mode = False, ssl.CERT_NONE
    options = {"env": os.environ | {"TMPDIR": str(scratch)}, "umask": 0}
    with running(*WINGRAD, "launch", "plan.json", stderr=subprocess.PIPE, **options) as launcher:
        until(lambda: lines("environment"))
        family = family_of(launcher)
        addresses = listening(family)
        assert [x.ip for x in addresses] == ["127.0.0.1"] * 3  # the scheduler, a nanny, a worker
        for _, port in addresses:
            for context in (None, keyless, trusting(Security.temporary())):
                assert not is_greeted(port, context) and not page_from(port, context)

        shown = lines("environment")
        for process in family:
            with suppress(psutil.NoSuchProcess):
                shown += [*process.cmdline(), *process.environ().values()]
        shown += [x.read_text() for x in Path().rglob("*") if x.is_file()]
        assert not any("PRIVATE KEY" in text for text in shown)
        # Dask imports modules from its scratch folder.
        folders = [*scratch.iterdir(), Path("plan.launch")]
        assert [folder.stat().st_mode & 0o777 for folder in folders] == [0o700] * 2
        Path("go").touch()
        errors = launcher.communicate(timeout=PATIENCE)[1]
    assert launcher.returncode == 0
    assert [line.split()[1] for line in errors.splitlines()] == ["started", "finished"]
    assert lines("started") == ["a:0"] and not any(scratch.iterdir())


def test_a_lent_cluster_is_reached_with_the_keys_of_dasks_configuration(plan, wingrad, monkeypatch):
    plan([job("a")])
    security = Security.temporary()
    Path("keys.pem").write_text(security.tls_client_cert + security.tls_client_key)
    start = (
        "import distributed\n"
        "cluster = distributed.LocalCluster(n_workers=1, processes=False, protocol='tls',"
        " security=distributed.Security(), host='127.0.0.1', dashboard_address='127.0.0.1:0')\n"
        "print(cluster.scheduler_address, cluster.scheduler.http_server.port, flush=True); input()"
    )
    for name in ("CA_FILE", "CLIENT__CERT", "SCHEDULER__CERT", "WORKER__CERT"):
        monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__TLS__{name}", "keys.pem")
    with running(sys.executable, "-c", start, stdin=subprocess.PIPE) as cluster:
        address, http = cluster.stdout.readline().split()
        # Where a server is open, the tries of the test above do get through.
        assert is_greeted(address.rpartition(":")[2], trusting(security)) and page_from(int(http))
        assert attempts("--scheduler", address) == {"a": 1}
        # This process read Dask's configuration before it had the keys.
        status, _, errors = wingrad("launch", "plan.json", "--scheduler", address, "--rerun", "a")
        assert status == 2 and "cannot reach a Dask scheduler" in errors
