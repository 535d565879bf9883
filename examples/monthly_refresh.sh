#!/usr/bin/env bash
# A monthly refresh for cron. It deploys only what passes, and scores the batch either way:
#
#   0 6 2 * *  cd /srv/late-flights && ./monthly_refresh.sh
#
# The folder holds history.csv, batch.csv, and stayfit.toml with at least `target = "..."`.
set -euo pipefail

run="runs/$(date +%Y-%m-%d-%H%M%S)"
baseline=()
[ -e production.stayfit ] && baseline=(--baseline production.stayfit)

status=0
stayfit refresh history.csv --batch batch.csv --config stayfit.toml --out "$run" \
  ${baseline[@]+"${baseline[@]}"} || status=$?

case $status in
  0) cp "$run/model.stayfit" production.new && mv production.new production.stayfit ;;
  3 | 4) echo "The old model stays. See $run/report.html" >&2 ;;
  *) exit $status ;;
esac

# This refuses, with exit code 3, if the model in production reads a column that is broken.
stayfit predict production.stayfit batch.csv --out "$run/scored.csv"
