# Lets a shell become a program that gets the very environment which the shell got.
#
# A plain `exec` does not: dash drops names such as `my.option` and bash's exported functions, and
# every shell sets PWD, IFS and others. So the kernel's copy is put back, by `env -S`, which takes
# values from variables and so shows none on a command line. Where that fails, `exec` has to do.
set +aeux
hangwatch_added=

# hangwatch_export NAME=VALUE
hangwatch_export() {
  export "$1"
  hangwatch_added="$hangwatch_added ${1%%=*}=\${${1%%=*}}"
}

hangwatch_command() {
  hangwatch_export "OMPI_COMMAND=${1##*/}"
  shift
  hangwatch_export "OMPI_ARGV=$*"
}

hangwatch_keep() {
  export "HANGWATCH_$((hangwatch_count += 1))=$1"
  hangwatch_kept="$hangwatch_kept \${HANGWATCH_$hangwatch_count}"
}

hangwatch_restore() {
  hangwatch_count=0 hangwatch_kept=
  eval "$hangwatch_given"
  exec /usr/bin/env -S "-i -- $hangwatch_kept $hangwatch_added" "$@"
}

# hangwatch_exec COMMAND...
hangwatch_exec() {
  hangwatch_quote="/^[^=]\\+=/!d; s/'/'\\\\''/g; s/^/hangwatch_keep '/; s/\$/';/"
  if { hangwatch_given=$(unset LD_PRELOAD; LC_ALL=C PATH=/usr/bin:/bin exec sed -z "$hangwatch_quote"); } 2>/dev/null </proc/self/environ &&
    (unset LD_PRELOAD; hangwatch_restore LD_PRELOAD= /bin/sh -c : "$@") >/dev/null 2>&1; then
    # env would take a program such as runs/lr=0.1/train for one more variable.
    case $1 in *=*) set -- nice -n 0 "$@" ;; esac
    hangwatch_restore "$@"
  fi
  exec "$@"
}
