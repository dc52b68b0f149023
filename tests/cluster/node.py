"""The rest of a cluster around an API server: controllers, a container runtime, a kubelet, DNS and Services.

It changes mounts and the network, so it is for private namespaces only.
"""

import json
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.cluster.images import SANDBOX
from tests.deploy.control_plane import SERVICE_RANGE
from tests.deploy.programs import daemon, run
from tests.stack import wait_for

NAME, ADDRESS, POD_RANGE = "only-node", "10.78.0.1", "10.78.0.0/24"
BRIDGE = "pods0"
# A kubelet sets these for the whole machine unless it reads them so. It is given copies.
KERNEL_SETTINGS = {"kernel/panic": 10, "kernel/panic_on_oops": 1, "vm/overcommit_memory": 1}


@contextmanager
def node(folder, kubernetes):
    _isolate(folder)
    _write_settings(folder, kubernetes.kubeconfig)
    with ExitStack() as running:

        def start(program, **flags):
            running.enter_context(daemon(folder, program, **flags))

        member = {"kubeconfig": kubernetes.kubeconfig}
        alone = {**member, "leader_elect": "false", "secure_port": 0}
        start("containerd", config="containerd.toml")
        start("kube-controller-manager", **alone, flex_volume_plugin_dir=folder / "volumes")
        start("kube-scheduler", **alone)
        wait_for(
            lambda: subprocess.run(["ctr", "version"], capture_output=True).returncode == 0, timeout_s=60
        )
        for archive in sorted((folder / "images").iterdir()):
            run("ctr", "--namespace=k8s.io", "images", "import", archive)
        start("kubelet", **member, config="kubelet.json", node_ip=ADDRESS)
        start("coredns", conf="Corefile")
        # Zeros leave the machine's connection tracking as it is.
        untouched = ("max_per_core", "tcp_timeout_established", "tcp_timeout_close_wait")
        conntrack = {f"conntrack_{setting}": 0 for setting in untouched}
        start("kube-proxy", **member, **conntrack, cluster_cidr=POD_RANGE, oom_score_adj=0)
        wait_for(lambda: kubernetes.succeeds("wait", "--for=condition=Ready", f"node/{NAME}"), timeout_s=180)
        yield


def _isolate(folder):
    run("hostname", NAME)
    for change in (
        f"link add {BRIDGE} type bridge",
        f"link set {BRIDGE} address 02:00:00:00:00:01 up",  # or it would follow the pods' as they come and go
        f"address add {ADDRESS}/24 dev {BRIDGE}",
        f"route add {SERVICE_RANGE} dev {BRIDGE}",
    ):
        run("ip", *change.split())
    for place in ("/run", "/var/lib", "/var/log"):
        run("mount", "--types=tmpfs", "tmpfs", place)
    for setting, value in KERNEL_SETTINGS.items():
        (copy := folder / Path(setting).name).write_text(f"{value}\n")
        run("mount", "--bind", copy, f"/proc/sys/{setting}")
    run("mount", "--make-rshared", "/")


def _write_settings(folder, kubeconfig):
    addresses = {
        "type": "host-local",
        "subnet": POD_RANGE,
        "gateway": ADDRESS,
        "routes": [{"dst": "0.0.0.0/0"}],
    }
    bridge = {"type": "bridge", "bridge": BRIDGE, "isGateway": True, "hairpinMode": True, "ipam": addresses}
    (folder / "network").mkdir()
    (folder / "network/pods.conf").write_text(json.dumps({"cniVersion": "0.4.0", "name": "pods", **bridge}))

    (folder / "containerd.toml").write_text(f"""\
version = 2
root = "{folder}/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "{folder}/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{SANDBOX}"
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/network" }}
""")

    (folder / "Corefile").write_text(f"""\
. {{
  bind {ADDRESS}
  kubernetes cluster.local {{
    kubeconfig {kubeconfig} test
  }}
}}
""")

    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "volumePluginDir": str(folder / "volumes"),
        "syncFrequency": "10s",  # how soon a changed Secret reaches a pod
        # Only the API server can reach this kubelet.
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        # It shares a machine that it must not manage.
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failCgroupV1": False,
        "failSwapOn": False,
        "protectKernelDefaults": True,
        "oomScoreAdj": 0,
        "maxOpenFiles": 8192,
        "evictionHard": {"memory.available": "64Mi"},
        "imageGCHighThresholdPercent": 100,
    }
    (folder / "kubelet.json").write_text(json.dumps(kubelet))
