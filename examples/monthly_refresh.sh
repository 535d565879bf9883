#!/usr/bin/env bash
# A monthly refresh on MLflow's registry. It promotes only what passes, and scores the batch either
# way. Give the model's name, and add --first on the one run that has no champion to beat:
#
#   ./monthly_refresh.sh late-flights --first
#
# The folder holds history.csv, batch.csv, and stayfit.toml with at least `target = "..."`.
# MLFLOW_TRACKING_URI names the registry. Without it, that is mlflow.db in this folder.
set -euo pipefail

name="${1:?Give the name of the registered model.}"
champion="models:/$name@champion"
run="runs/$(date +%Y-%m-%d-%H%M%S)"
baseline=(--baseline "$champion")
[ "${2:-}" = --first ] && baseline=()

status=0
stayfit refresh history.csv --batch batch.csv --config stayfit.toml --out "$run" \
  --register "$name" ${baseline[@]+"${baseline[@]}"} || status=$?

case $status in
  0) ;;
  3 | 4) echo "The champion stays. See $run/report.html" >&2 ;;
  *) exit $status ;;
esac

# This refuses, with exit code 3, if the champion reads a column that is broken.
stayfit predict "$champion" batch.csv --out "$run/scored.csv"
