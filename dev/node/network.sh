# shellcheck shell=bash
# Addresses, and the network of each node. The first node routes between the others.

CLUSTER_CIDR=10.244.0.0/16
CLUSTER_CIDR6=fd00:10:244::/56
SERVICE_CIDR=10.96.0.0/16
SERVICE_CIDR6=fd00:10:96::/112

# Each takes a node's number. A node has the first address of its pods' range.
node_ip() { echo "10.244.$((($1 - 1) * 4)).1"; }
node_ip6() { echo "fd00:10:244:$1::1"; }
pod_cidr() { echo "10.244.$((($1 - 1) * 4)).0/22"; }
pod_cidr6() { echo "fd00:10:244:$1::/64"; }

has_ipv6() { [[ ${FISSILE_IPV6_FIRST:-} == 1 ]]; }

# Prints the cluster's families in order, with a comma between.
by_family() { # by_family IPV4 IPV6
  if has_ipv6; then echo "$2,$1"; else echo "$1"; fi
}

api_server_ip() { if has_ipv6; then node_ip6 1; else node_ip 1; fi; }

set_up_network() { # set_up_network NUMBER
  ip link set lo up
  ip link add cni0 address "02:00:00:00:00:0$1" type bridge
  ip addr add "$(node_ip "$1")/22" dev cni0
  ip link set cni0 up
  # The bridge's ports need no link-local address, and Chromium drops connections when one appears.
  [[ ! -e /proc/sys/net/ipv6 ]] || echo 1 >/proc/sys/net/ipv6/conf/default/addr_gen_mode
  ip route add $SERVICE_CIDR dev cni0
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
  has_ipv6 || return 0
  echo 0 | tee /proc/sys/net/ipv6/conf/{default,cni0}/accept_dad >/dev/null
  ip addr add "$(node_ip6 "$1")/64" dev cni0 nodad
  ip route add $SERVICE_CIDR6 dev cni0
  echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
  echo 1 >/proc/sys/net/bridge/bridge-nf-call-ip6tables
}

# A worker's network outlives its processes, so that a stopped node is silent, and not refused by a missing route.
connect_worker() { # connect_worker NUMBER
  local node=node-$1
  ip netns add "$node"
  # shellcheck disable=SC2016
  nsenter --net="/run/netns/$node" "$BASH" -ec 'source "$0" && set_up_network "$1"' "${BASH_SOURCE[0]}" "$1"
  ip link add "$node" up type veth peer name eth0 netns "$node"
  ip -n "$node" link set eth0 up
  ip route add "$(pod_cidr "$1")" via "$(node_ip "$1")" dev "$node" onlink src "$(node_ip 1)"
  ip -n "$node" route add $CLUSTER_CIDR via "$(node_ip 1)" dev eth0 onlink src "$(node_ip "$1")"
  has_ipv6 || return 0
  ip addr add fe80::1/64 dev "$node" nodad
  ip -n "$node" addr add fe80::2/64 dev eth0 nodad
  ip route add "$(pod_cidr6 "$1")" via fe80::2 dev "$node" src "$(node_ip6 1)"
  ip -n "$node" route add $CLUSTER_CIDR6 via fe80::1 dev eth0 src "$(node_ip6 "$1")"
}

# Has a worker drop all that crosses its link, or stop doing so. Senders get no error, as in a real partition.
filter_worker() { # filter_worker NODE DROP|ACCEPT
  local program
  for program in iptables $(! has_ipv6 || echo ip6tables); do
    nsenter --net="/run/netns/$1" "$program-restore" --wait <<RULES
*raw
-A PREROUTING -i eth0 -j $2
COMMIT
RULES
    "$program" --wait --table raw --delete PREROUTING -i "$1" -j DROP 2>/dev/null || true
    [[ $2 == ACCEPT ]] || "$program" --wait --table raw --append PREROUTING -i "$1" -j DROP
  done
}
