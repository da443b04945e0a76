# shellcheck shell=bash
# Writes the certificates and each part's configuration into the working directory.

write_config() {
  mkdir -p cni
  cat >kubeadm.yaml <<YAML
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $NODE_IP}
nodeRegistration: {name: $NODE, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version -o short | grep -oE 'v[0-9]+\.[0-9]+\.[0-9]+')
certificatesDir: $PWD/pki
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: $SERVICE_CIDR}
YAML
  kubeadm init phase certs all --config kubeadm.yaml
  kubeadm init phase kubeconfig all --config kubeadm.yaml --kubeconfig-dir "$PWD"
  chown "$OWNER" super-admin.conf
  cat >cni/10-bridge.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0",
  "hairpinMode": true, "ipam": {"type": "host-local", "routes": [{"dst": "$SERVICE_CIDR"}],
  "ranges": [[{"subnet": "$POD_CIDR", "gateway": "$NODE_IP"}]]}}]}
JSON
  cat >containerd.toml <<TOML
version = 2
[grpc]
uid = ${OWNER%:*}
gid = ${OWNER#*:}
[plugins."io.containerd.internal.v1.opt"]
path = "$PWD/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "$CNI_BIN", conf_dir = "$PWD/cni"}
TOML
  cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: $PWD/pki/ca.crt}}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
featureGates: {KubeletInUserNamespace: true}
oomScoreAdj: 0
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
volumePluginDir: $PWD/volume-plugins
maxPods: 500
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
YAML
  cat >Corefile <<CONF
.:53 {
  ready 127.0.0.1:8181
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $PWD/super-admin.conf kubernetes-super-admin@kubernetes
    pods insecure
  }
}
CONF
  cat >audit.yaml <<YAML
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, userGroups: ["system:serviceaccounts:kube-system"]}
  - {level: Metadata, userGroups: ["system:serviceaccounts"]}
YAML
}
