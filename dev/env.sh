# shellcheck shell=sh
# Source this file to put the tools that dev/setup installed on PATH.
export FISSILE_TOOLS="${XDG_CACHE_HOME:-$HOME/.cache}/fissile"
case $PATH in
  "$FISSILE_TOOLS/bin":*) ;;
  *) export PATH="$FISSILE_TOOLS/bin:$PATH:/usr/sbin:/sbin" ;;
esac
