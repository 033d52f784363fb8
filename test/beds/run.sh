#!/usr/bin/env bash
# Runs the suites that need real SSH hosts, Slurm, Kubernetes or PostgreSQL, on a network of their own.
# A first argument of --only-kubernetes or --no-kubernetes runs a part of them. The rest are passed on to vitest.
set -euo pipefail
cd "$(dirname "$0")/../.."

if ((EUID != 0)); then
  echo "These tests need root, to make network namespaces. Run: sudo env PATH=\"\$PATH\" npm run test:beds" >&2
  exit 1
fi

others=(--project beds --project postgres)
case ${1-} in
  --only-kubernetes) projects=(--project kubernetes); shift ;;
  --no-kubernetes) projects=("${others[@]}"); shift ;;
  *) projects=("${others[@]}" --project kubernetes) ;;
esac

node scripts/build.mjs
exec bash test/beds/enter.sh node_modules/.bin/vitest run "${projects[@]}" "$@"
