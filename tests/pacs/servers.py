"""Real Orthanc, DCMTK, PostgreSQL and S3 servers, on a network that nothing else can reach."""

import ctypes
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import botocore.session
import httpx
import psutil
import pydicom

from tests.conftest import unavailable
from tests.stack import wait_for

_CLONE_NEWNET = 0x40000000
_DICOMWEB_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
_taken_ports = set()


def program(name):
    """Find a system program. pynetdicom puts scripts with DCMTK's names beside Python, so not there."""
    folders = [folder for folder in os.get_exec_path() if Path(folder) != Path(sys.executable).parent]
    folders += ["/usr/sbin", *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))]
    return shutil.which(name, path=os.pathsep.join(["/usr/bin", *folders])) or unavailable(
        f"{name} is not installed; .ci/tools lists what the tests run"
    )


@contextmanager
def private_network():
    """Give this thread, and all that it starts, a network with only loopback. This needs root."""
    with ExitStack() as stack:
        if sys.platform == "linux" and os.geteuid() == 0:
            ip, libc = program("ip"), ctypes.CDLL(None)
            home = stack.enter_context(Path("/proc/thread-self/ns/net").open())
            if libc.unshare(_CLONE_NEWNET) == 0:
                stack.callback(libc.setns, home.fileno(), _CLONE_NEWNET)
                subprocess.run([ip, "link", "set", "lo", "up"], check=True)
        yield


def require_private_network(name):
    if [interface for _, interface in socket.if_nameindex() if interface.startswith(("e", "w"))]:
        unavailable(f"{name} listens on every interface, so it needs a private network, and that needs root")


def free_port():
    """Return a port below those that the system hands out, so that it stays free while a server is down."""
    for port in range(12000 + os.getpid() % 4000, 20000):
        if port not in _taken_ports and not listening(port):
            _taken_ports.add(port)
            return port
    raise AssertionError("no port is free")


def listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


class Daemon:
    """A server that can be killed and started again."""

    def __init__(self, command, log, ready, **options):
        self._command, self._log, self._ready, self._options = list(map(str, command)), log, ready, options

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, start_new_session=True, **self._options
            )

        def ready():
            assert self.process.poll() is None, self._log.read_text()[-3000:]
            with suppress(httpx.TransportError):
                return self._ready()

        try:
            wait_for(ready, 180)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        """End it and its children as a power cut would."""
        with suppress(psutil.Error):
            family = [parent := psutil.Process(self.process.pid), *parent.children(recursive=True)]
            for member in family:
                with suppress(psutil.Error):
                    member.kill()
            wait_for(lambda: not any(map(_alive, family)))
        self.process.wait()


def _alive(process):
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE


class Orthanc(Daemon):
    def __init__(self, folder, dicom_port, http_port, neurorad_port=104, **settings):
        require_private_network("Orthanc")
        if not _DICOMWEB_PLUGIN.exists():
            unavailable("orthanc-dicomweb is not installed")
        self.dicom_port, self.url = dicom_port, f"http://127.0.0.1:{http_port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        folder.mkdir(exist_ok=True)
        settings |= {"DicomAet": "ORTHANC", "DicomPort": dicom_port, "HttpPort": http_port}
        settings |= dict.fromkeys(("StorageDirectory", "IndexDirectory"), str(folder / "db"))
        settings |= {"DicomModalities": {"neurorad": ["NEURORAD", "127.0.0.1", neurorad_port]}}
        settings |= {"Plugins": [str(_DICOMWEB_PLUGIN)], "DicomWeb": {"Enable": True}}
        (folder / "orthanc.json").write_text(json.dumps(settings))
        command = [program("Orthanc"), folder / "orthanc.json"]
        super().__init__(command, folder / "log", lambda: self.http.get("/system").is_success)

    def add(self, slices):
        """Store datasets, and return Orthanc's id of their study."""
        for dataset in slices:
            answer = self.http.post("/instances", content=encoded(dataset)).raise_for_status().json()
        return answer["ParentStudy"]

    def results(self, study_uid):
        query = {
            "Level": "Instance",
            "Query": {"StudyInstanceUID": study_uid, "SeriesDescription": "neurorad*"},
        }
        ids = self.http.post("/tools/find", json=query).raise_for_status().json()
        return [pydicom.dcmread(io.BytesIO(self.http.get(f"/instances/{one}/file").content)) for one in ids]


@contextmanager
def postgres(host="127.0.0.1"):
    """Yield a running server whose `url` names an empty database."""
    initdb, port = Path(program("initdb")).resolve(), free_port()
    owner = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory(prefix="neurorad-postgres-") as folder:
        if owner:
            shutil.chown(folder, "nobody")
        data = Path(folder, "data")
        make = [initdb, "-D", data, "-U", "neurorad", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(make, check=True, capture_output=True, **owner)
        (data / "pg_hba.conf").write_text("host all all samenet trust\n")
        probe = [initdb.with_name("pg_isready"), "-q", "-h", host, "-p", str(port)]
        command = [initdb.with_name("postgres"), "-D", data, "-p", port, "-h", host, "-k", ""]
        command += ["-c", "dynamic_shared_memory_type=mmap"]  # so that a kill leaves nothing outside `data`
        with Daemon(
            command, Path(folder, "log"), lambda: not subprocess.run(probe).returncode, **owner
        ) as server:
            server.url = f"postgresql://neurorad@{host}:{port}/postgres"
            yield server


@contextmanager
def s3(folder, host="127.0.0.1"):
    """Yield the variables that lead to SeaweedFS's empty bucket `jobs`."""
    require_private_network("SeaweedFS")
    folder.mkdir()
    keys = {"accessKey": "neurorad", "secretKey": "a-secret-for-the-tests"}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    command = [program("weed"), "server", "-s3", f"-dir={folder}", f"-s3.config={folder / 's3.json'}"]
    command += [f"-ip={host}", "-master.volumeSizeLimitMB=512", "-volume.max=40", "-master.telemetry=false"]
    command += [f"-{name}.port={port}" for name, port in ports.items()]
    variables = {"AWS_ENDPOINT_URL": f"http://{host}:{ports['s3']}"}
    variables |= {"AWS_ACCESS_KEY_ID": keys["accessKey"], "AWS_SECRET_ACCESS_KEY": keys["secretKey"]}
    client = s3_client(variables)

    def ready():
        with suppress(Exception):
            client.create_bucket(Bucket="jobs")
        with suppress(Exception):
            return client.put_object(Bucket="jobs", Key="ready", Body=b"yes")

    with Daemon(command, folder / "log", lambda: listening(ports["s3"], host) and ready(), cwd=folder):
        yield variables


def s3_client(variables):
    """Not s3fs, whose one thread would stay on the network where it was first used."""
    options = {name.lower().replace("aws_endpoint", "endpoint"): value for name, value in variables.items()}
    return botocore.session.get_session().create_client("s3", **options)


def encoded(dataset):
    dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()
