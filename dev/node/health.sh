# shellcheck shell=bash
# The cluster's parts, and how to tell from inside that each one answers.

PROBE='curl --fail --silent --insecure --max-time 2'
declare -A HEALTH=(
  [etcd]="$PROBE http://127.0.0.1:2379/health"
  [containerd]="ctr --connect-timeout 2s version"
  [kube-apiserver]="$PROBE https://127.0.0.1:6443/readyz"
  [kube-controller-manager]="$PROBE https://127.0.0.1:10257/healthz"
  [kube-scheduler]="$PROBE https://127.0.0.1:10259/healthz"
  [kubelet]="$PROBE http://127.0.0.1:10248/healthz"
  [kube-proxy]="$PROBE http://127.0.0.1:10256/healthz"
  [coredns]="$PROBE http://127.0.0.1:8181/ready"
)

await_part() {
  local probe
  read -ra probe <<<"${HEALTH[$1]}"
  await 120 "$1 to answer" "${probe[@]}"
}
