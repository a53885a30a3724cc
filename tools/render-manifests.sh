#!/usr/bin/env bash
# Prints the chart, with its default values, as plain manifests.
set -euo pipefail
cd "$(dirname "$0")/.."

cat <<'HEAD'
# Rendered from charts/lifeboat by `make generate`. Set the image before you apply it.
# After deleting it, run `lifeboat release --all`.
apiVersion: v1
kind: Namespace
metadata:
  name: lifeboat
  labels:
    pod-security.kubernetes.io/enforce: restricted
HEAD
.tools/env/bin/helm template lifeboat charts/lifeboat --namespace lifeboat --no-hooks
