# shellcheck shell=bash
# A root file system that holds the host's Python and nothing else.

PYTHON=$(realpath /usr/bin/python3)

make_python_root() { # make_python_root FOLDER
  local root=$1 stdlib
  stdlib=$("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
  install -D "$PYTHON" "$root/usr/bin/python3"
  install -d -m 1777 "$root/tmp"
  install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$root/usr/lib/ssl/cert.pem"
  tar -C / -c --exclude={test,'config-*',site-packages,ensurepip,idlelib,tkinter,'_tkinter*',sitecustomize.py} \
    "${stdlib#/}" | tar -C "$root" -x --no-same-owner
  {
    find "$root" -name '*.so' -exec ldd "$PYTHON" {} + | grep -oP '\s\K/\S+(?= \(0x)'
    # glibc opens this one at run time, when a thread exits.
    ldconfig -p | grep -oP '=> \K.*/libgcc_s\.so\.1$'
  } | sort -u | xargs cp --dereference --parents --target-directory "$root"
}
