#!/usr/bin/env bash
# Usage: render-commands.sh BINARY
# Prints docs/reference/commands.md, which is each command's help under a heading.
set -euo pipefail
binary=$1
help_of() { env -i COLUMNS=120 "$binary" "$@" -h | sed 's/ *$//'; }

cat <<'END'
# Commands and flags

`make generate` writes this page from the commands' own help.

The exit code is 0 if all is well, 1 for an error, 2 for bad usage, 3 if the command found a problem, and 130 after Ctrl-C.
`drain` exits with 3 unless every node was drained and every pod was seen to stop in time.

Every command takes `--kubeconfig` and `--context`, as kubectl does. `KUBECONFIG`, `AWS_ENDPOINT_URL`, `PUBSUB_EMULATOR_HOST` and the
clouds' usual credential variables are honoured. A duration reads as `90`, `90s`, `1m30s` or `2d`.

END
printf '%s\n' '```text' "$(help_of)" '```'
for command in $(help_of | sed -n 's/^  \([a-z-]\+\)  .*/\1/p') agent guard-certificate; do
  printf '%s\n' '' "## $command" '' '```text' "$(help_of "$command" | awk -v RS= -v ORS='\n\n' '!/^Cluster:/')" '```'
done
