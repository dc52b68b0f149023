"""A real Kubernetes API server on loopback, and kubectl and helm pointed at it."""

import json
import os
import secrets
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.deploy.programs import CHART, ROOT, daemon, run
from tests.gateway.gate import free_ports
from tests.stack import wait_for

SERVICE_RANGE = "10.77.0.0/24"
NAMESPACE = "imaging"


@dataclass(frozen=True)
class Kubernetes:
    """Commands run in NAMESPACE, which enforces the `restricted` pod standard and warns of it."""

    kubeconfig: Path

    def run(self, program, *arguments, **options):
        return run(program, *arguments, env=os.environ | {"KUBECONFIG": str(self.kubeconfig)}, **options)

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options)

    def succeeds(self, *arguments):
        command = ["kubectl", f"--kubeconfig={self.kubeconfig}", *arguments]
        return subprocess.run(command, capture_output=True).returncode == 0

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def apply(self, *objects):
        self.kubectl("apply", "--filename=-", input=yaml.safe_dump_all(objects))

    def install(self, values, *options):
        """Install or upgrade the release `neurorad`."""
        command = ["upgrade", "--install", "neurorad", CHART, "--values=-", *options]
        self.run("helm", *command, input=json.dumps(values))


@contextmanager
def control_plane(folder):
    run(ROOT / "deploy/certificates.sh", folder, str(os.getuid()))
    token, (api, store, peer) = secrets.token_hex(), free_ports(3)
    (folder / "users.csv").write_text(f"{token},tester,tester,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{api}", "certificate-authority": str(folder / "ca.crt")}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [
            {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": NAMESPACE}}
        ],
        "current-context": "test",
    }
    kubernetes = Kubernetes(folder / "kubeconfig")
    kubernetes.kubeconfig.write_text(json.dumps(config))
    kubernetes.kubeconfig.chmod(0o600)
    store_url = f"http://127.0.0.1:{store}"
    with (
        daemon(
            folder,
            "etcd",
            listen_client_urls=store_url,
            advertise_client_urls=store_url,
            listen_peer_urls=f"http://127.0.0.1:{peer}",
            unsafe_no_fsync="true",
        ),
        daemon(
            folder,
            "kube-apiserver",
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",  # it refuses to publish a loopback address
            secure_port=api,
            etcd_servers=store_url,
            tls_cert_file="tls.crt",
            tls_private_key_file="tls.key",
            token_auth_file="users.csv",
            authorization_mode="RBAC",
            disable_admission_plugins="ServiceAccount",  # no pod of ours uses one
            service_account_issuer=cluster["server"],
            service_account_key_file="tls.crt",
            service_account_signing_key_file="tls.key",
            service_cluster_ip_range=SERVICE_RANGE,
            kubelet_preferred_address_types="InternalIP",
        ) as server,
    ):
        wait_for(lambda: server.poll() or kubernetes.succeeds("get", "--raw=/readyz"), timeout_s=180)
        assert server.poll() is None, (folder / "kube-apiserver.log").read_text()
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        kubernetes.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}}
        )
        yield kubernetes
