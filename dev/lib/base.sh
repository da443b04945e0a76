# shellcheck shell=bash
# Messages and waiting.

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

step() { printf '\n==> %s\n' "$*"; }

has() { # has PROGRAM...
  local program
  for program; do command -v "$program" >/dev/null || return 1; done
}

await() { # await SECONDS WHAT CMD...
  local limit=$1 what=$2 deadline=$((SECONDS + $1))
  shift 2
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "waited $limit s in vain for $what"
    sleep 0.2
  done
}
