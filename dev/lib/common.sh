# shellcheck shell=bash
# The start of every script that a developer runs.

if [[ $(uname -s) != Linux ]]; then
  echo "${0##*/}: this needs Linux, and this host runs $(uname -s). Use a Debian or Ubuntu virtual machine." >&2
  exit 1
fi

ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
source "$ROOT/dev/env.sh"
source "$ROOT/dev/lib/base.sh"

# Says why before sudo asks for a password.
need_root() { # need_root PURPOSE
  ((EUID != 0)) || return 0
  has sudo || die "root is needed to $1, and sudo is not installed"
  sudo -n true 2>/dev/null && return
  echo "${0##*/}: sudo is needed to $1" >&2
  sudo true || die "cannot $1 without sudo"
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo env PATH="$PATH" "$@"; fi
}

# Prints the folder that holds the CNI plugins.
cni_plugins() {
  local dir
  for dir in "$FISSILE_TOOLS/deb/containernetworking-plugins/usr/lib/cni" /usr/lib/cni /opt/cni/bin; do
    if [[ -x $dir/bridge && -x $dir/host-local && -x $dir/loopback ]]; then
      echo "$dir"
      return
    fi
  done
  return 1
}

# Prints the folder in which dev/cargo leaves a profile's programs.
binaries() { # binaries PROFILE
  local target
  target=$(cd "$ROOT" && cargo metadata --no-deps --format-version 1 | jq -r .target_directory)
  echo "$target/$(rustc --print host-tuple)/${1/dev/debug}"
}

# kubectl looks for a plugin's completions under the second name.
link_plugin() { # link_plugin PROGRAM FOLDER
  mkdir -p "$2"
  ln -sfn "$1" "$2/kubectl-fissile"
  ln -sfn kubectl-fissile "$2/kubectl_complete-fissile"
}

load_images() { # load_images PROFILE
  local archive
  for archive in "$ROOT/target/images/$1"/*.tar; do "$ROOT/dev/cluster" load "$archive"; done
}
