# shellcheck shell=bash
# The ways to install a tool. All but apt_install write only to the user's cache.

need_apt() { # need_apt PACKAGE...
  has apt-get dpkg-deb ||
    die "this host has no apt. Install what Debian calls '$*' with its own package manager, then run this again."
}

link_programs() { # link_programs FOLDER PROGRAM...
  local folder=$1 program path
  for program in "${@:2}"; do
    path=$(find "$folder" -path "*bin/$program" -print -quit)
    [[ -n $path ]] || die "found no $program in $folder"
    ln -sfn "$path" "$FISSILE_TOOLS/bin/$program"
  done
  hash -r
}

apt_install() { # apt_install PACKAGE...
  need_apt "$@"
  echo "Installing with apt: $*"
  need_root "install $*"
  as_root apt-get update -qq || echo "Some package lists are out of date; going on." >&2
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends --no-remove \
    -o DPkg::Lock::Timeout=300 "$@" >/dev/null || die "apt could not install $*"
}

# Unpacks a package without installing it: no service starts, and nothing conflicts with Docker's packages.
apt_unpack() { # apt_unpack PACKAGE PROGRAM...
  local target=$FISSILE_TOOLS/deb/$1 state=$FISSILE_TOOLS/apt
  local apt=(apt-get -qq -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state" -o "APT::Sandbox::User=$(id -un)")
  need_apt "$1"
  echo "Unpacking from apt: $1"
  if [[ ! -d $state ]]; then
    mkdir -p "$state/lists/partial"
    "${apt[@]}" update || echo "Some package lists are missing; going on." >&2
  fi
  (cd "$state" && "${apt[@]}" download "$1") || die "apt could not download $1"
  rm -rf "$target"
  mkdir -p "$target"
  dpkg-deb --extract "$state/$1"_*.deb "$target"
  link_programs "$target" "${@:2}"
}

pip_install() { # pip_install REQUIREMENT PROGRAM...
  local venv=$FISSILE_TOOLS/venv
  [[ -x $venv/bin/pip ]] || /usr/bin/python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check "$1" || die "pip could not install $1"
  link_programs "$venv/bin" "${@:2}"
}

conda_install() { # conda_install SPEC PROGRAM...
  local prefix=$FISSILE_TOOLS/conda/${1%%[<>=]*}
  echo "Installing from conda-forge: $1"
  pip_install 'py-rattler==0.30.*'
  RATTLER_CACHE_DIR=$FISSILE_TOOLS/rattler "$FISSILE_TOOLS/venv/bin/python" \
    "$ROOT/dev/lib/conda_install.py" "$prefix" "$1" || die "could not install $1 from conda-forge"
  link_programs "$prefix/bin" "${@:2}"
}
