#!/usr/bin/env bash
# Install the example plugin into VENV, which holds hdphmt, and run the manual's examples there.
# Usage: examples/check.sh VENV
set -euo pipefail
examples=$(cd "$(dirname "$0")" && pwd)
bin=$(cd "${1:?give the path of a virtual environment that holds hdphmt}" && pwd)/bin
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$bin/python" -m pip install --quiet --no-deps "$examples/hdphmt-example"
"$bin/python" -m pip install --quiet hypothesis pytest
"$bin/hdphmt" plugins > listing.txt
grep -F "simple-poisson  (hdphmt-example" listing.txt
cp -r "$examples/hdphmt-example/tests" .
"$bin/python" -m pytest --quiet tests
"$bin/python" "$examples/run_manual.py"
