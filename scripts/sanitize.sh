#!/usr/bin/env bash
# Runs every CUDA kernel variant under compute-sanitizer's four tools, all at once.
# Arguments go to tests/python/run_variants.py (for example: --only poly_loss).
# Variables: PYTHON, TOOLS, SHARDS (processes for each tool), LOGS (a directory).
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
read -ra tools <<<"${TOOLS:-memcheck racecheck initcheck synccheck}"
shards=${SHARDS:-$((($(nproc) + ${#tools[@]} - 1) / ${#tools[@]}))}
logs=${LOGS:-$(mktemp -d)}
mkdir -p "$logs"

# The caching allocator carves tensors out of large blocks, which hides overruns.
export PYTORCH_NO_CUDA_MEMORY_CACHING=1
export PYTHONPATH="$root/python_shim${PYTHONPATH:+:$PYTHONPATH}"

declare -A running
for tool in "${tools[@]}"; do
  for ((shard = 0; shard < shards; shard++)); do
    compute-sanitizer --tool "$tool" --error-exitcode 1 --print-limit 5 --show-backtrace device \
      "${PYTHON:-python3}" "$root/tests/python/run_variants.py" \
      --shard "$shard" --shards "$shards" "$@" >"$logs/$tool.$shard.log" 2>&1 &
    running[$tool.$shard]=$!
  done
done

status=0
for tool in "${tools[@]}"; do
  verdict=clean
  for ((shard = 0; shard < shards; shard++)); do
    if ! wait "${running[$tool.$shard]}"; then
      [[ $verdict == clean ]] && grep -v ' calls$' "$logs/$tool.$shard.log" | sed -n 1,20p | cut -c1-240 || true
      verdict=FAILED status=1
    fi
  done
  count=$(cat "$logs/$tool".*.log | awk '/ calls$/ { n += $2 } END { print n + 0 }')
  echo "$tool: $verdict, $count calls"
done
echo "logs: $logs"
exit $status
