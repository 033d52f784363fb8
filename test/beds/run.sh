#!/usr/bin/env bash
# Runs the suites that need real SSH hosts, Slurm, Kubernetes or PostgreSQL, on a network of their own. Arguments are passed on to vitest.
set -euo pipefail
cd "$(dirname "$0")/../.."

if ((EUID != 0)); then
  echo "These tests need root, to make network namespaces. Run: sudo env PATH=\"\$PATH\" npm run test:beds" >&2
  exit 1
fi

node scripts/build.mjs
exec bash test/beds/enter.sh node_modules/.bin/vitest run --project beds --project postgres --project kubernetes "$@"
