# shellcheck shell=bash
# Gives a cluster one cgroup in each hierarchy, which it sees as the root.
# $DIR/cgroups lists them, as lines of "MOUNTPOINT FOLDER".

has_cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

has_systemd() { [[ -d /run/systemd/system ]]; }

# Prints "MOUNTPOINT FOLDER" for each cgroup that the cluster's own are made in.
parent_cgroups() {
  local _ controllers path mount
  # A v2 cgroup that holds processes cannot pass controllers on. That leaves a scope of our own, or the root.
  if has_cgroup_v2 && ! has_systemd; then
    echo /sys/fs/cgroup /sys/fs/cgroup
    return
  fi
  while IFS=: read -r _ controllers path; do
    if [[ -z $controllers ]]; then
      mount=$(findmnt --first-only -nt cgroup2 -o TARGET) || continue
    else
      mount=$(findmnt --first-only -nt cgroup -O "$controllers" -o TARGET) || continue
    fi
    echo "$mount $mount${path%/}"
  done </proc/self/cgroup
}

pass_controllers_on() { # pass_controllers_on FOLDER
  local controller
  for controller in $(<"$1/cgroup.controllers"); do
    echo "+$controller" >"$1/cgroup.subtree_control" || true
  done
  for controller in cpu memory pids; do
    grep -qw $controller "$1/cgroup.subtree_control" || die "cannot enable the $controller controller in $1"
  done
}

enter_new_cgroups() {
  local mount parent child name
  name=fissile-$(sha256sum <<<"$DIR" | cut -c 1-12)
  while read -r mount parent; do
    [[ -n $parent ]] || die "found no cgroup mount"
    child=$parent/$name
    echo "$mount $child" >>"$DIR/cgroups"
    mkdir -p "$child"
    if [[ -e $parent/cpuset.cpus && ! -e $parent/cgroup.controllers ]]; then
      cat "$parent/cpuset.cpus" >"$child/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$child/cpuset.mems"
    fi
    echo $$ >"$child/cgroup.procs"
    if has_cgroup_v2 && [[ $mount == /sys/fs/cgroup ]]; then pass_controllers_on "$parent"; fi
  done <<<"$(parent_cgroups)"
}

# Empties the cluster's v2 cgroup, so that the kubelet can give controllers to pods.
move_to_leaf_cgroup() {
  local mount top
  while read -r mount top; do
    [[ $mount == /sys/fs/cgroup ]] || continue
    mkdir -p "$top/node"
    echo $$ >"$top/node/cgroup.procs"
    pass_controllers_on "$top"
  done <"$DIR/cgroups"
}

# In the cluster's mount namespace, puts its cgroups in place of the host's.
mount_own_cgroups() {
  local mount top
  while read -r mount top; do
    mkdir -p "/run/cgroups/${mount##*/}"
    mount --bind "$top" "/run/cgroups/${mount##*/}"
    umount --lazy "$mount"
    mount --move "/run/cgroups/${mount##*/}" "$mount"
  done <"$DIR/cgroups"
}

remove_cgroup() { [[ ! -d $1 ]] || find "$1" -depth -type d -delete; }

remove_cgroups() {
  local _ top
  [[ -e $DIR/cgroups ]] || return 0
  while read -r _ top; do
    await 60 "the processes in $top to end" remove_cgroup "$top"
  done <"$DIR/cgroups"
}
