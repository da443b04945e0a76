# shellcheck shell=bash
# The cluster's own view of the file system, and its network.

NODE=one-node
NODE_IP=10.244.0.1
POD_CIDR=10.244.0.0/22
SERVICE_CIDR=10.96.0.0/16

isolate_mounts() {
  local folder setting resolv
  resolv=$(realpath -m /etc/resolv.conf)
  mount -t tmpfs -o mode=755 tmpfs /run
  mount_own_cgroups
  # Every part uses this short path, however deep the checkout is.
  mkdir /run/cluster
  mount --bind "$DIR" /run/cluster
  for folder in /var/lib /var/log; do
    mkdir -p "$DIR/root$folder"
    mount --bind "$DIR/root$folder" $folder
  done
  # The kubelet rewrites these host-wide settings; give it private copies.
  for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    [[ -e /proc/sys/$setting ]] || continue
    cat /proc/sys/$setting >"/run/${setting//\//.}"
    mount --bind "/run/${setting//\//.}" /proc/sys/$setting
  done
  # With systemd-resolved, /etc/resolv.conf is a link into the host's /run.
  [[ -e $resolv ]] || install -D /dev/null "$resolv"
  echo "nameserver $NODE_IP" >/run/cluster/resolv.conf
  mount --bind /run/cluster/resolv.conf "$resolv"
  mount --make-rshared /
}

set_up_network() {
  echo $NODE >/proc/sys/kernel/hostname
  ip link set lo up
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip addr add "$NODE_IP/${POD_CIDR#*/}" dev cni0
  ip link set cni0 up
  ip route add $SERVICE_CIDR dev cni0
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
}
