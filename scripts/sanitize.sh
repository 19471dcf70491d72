#!/usr/bin/env bash
# Runs every CUDA kernel under compute-sanitizer's four tools. A fifth, `coverage`, fails unless the
# calls that all four are given reach every kernel of the library.
# Arguments go to tests/python/run_variants.py (for example: --only poly_loss).
# Variables: PYTHON, TOOLS, SHARDS (processes at a time), LOGS (a directory).
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
default_tools="memcheck initcheck synccheck racecheck"
[[ $* == *--only* ]] || default_tools="coverage $default_tools"
read -ra tools <<<"${TOOLS:-$default_tools}"
shards=${SHARDS:-$(($(nproc) < 8 ? $(nproc) : 8))}
logs=${LOGS:-$(mktemp -d)}
mkdir -p "$logs"

export PYTHONPATH="$root/python_shim${PYTHONPATH:+:$PYTHONPATH}"
# The tools are slow on inputs that fill a real GPU. Planned for a tiny one, small inputs take the
# same paths.
export LOSSOPS_MULTIPROCESSORS=${LOSSOPS_MULTIPROCESSORS:-2}

run_shard() {
  local tool=$1
  local calls=("${PYTHON:-python3}" "$root/tests/python/run_variants.py" "${@:2}")
  local sanitizer=(compute-sanitizer --tool "$tool" --error-exitcode 1 --print-limit 5
    --show-backtrace device --max-connections 100)
  # The caching allocator carves tensors out of large blocks, which hides overruns.
  local uncached=(env PYTORCH_NO_CUDA_MEMORY_CACHING=1)
  case $tool in
    coverage) "${calls[@]}" --short --no-cublas --list-kernels ;;
    # It takes up to a minute for one of the widest variants.
    racecheck) "${sanitizer[@]}" --kernel-name kns=lossops "${calls[@]}" --short --no-cublas ;;
    initcheck) "${uncached[@]}" "${sanitizer[@]}" "${calls[@]}" --no-cublas ;;
    synccheck) "${sanitizer[@]}" "${calls[@]}" ;;
    *) "${uncached[@]}" "${sanitizer[@]}" "${calls[@]}" ;;
  esac
}

# The exit status is not enough: racecheck grades some hazards as warnings.
is_clean() {
  [[ $1 == coverage ]] || grep -Eq 'ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards' "$2"
}

# Prints the kernels that no shard has reached, and fails if there are any.
check_coverage() {
  awk '$1 == "reached" || $1 == "missed" { kind = $1; $1 = ""; reached[$0] += kind == "reached" }
    END {
      for (kernel in reached) { built++; if (reached[kernel]) hit++; else print "missed:" kernel }
      print "reached " hit + 0 " of " built + 0 " kernels"
      exit built == 0 || hit < built
    }' "$logs"/coverage.*.log
}

status=0
for tool in "${tools[@]}"; do
  rm -f "$logs/$tool".*.log
  SECONDS=0 verdict=clean running=()
  for ((shard = 0; shard < shards; shard++)); do
    run_shard "$tool" --shard "$shard" --shards "$shards" "$@" >"$logs/$tool.$shard.log" 2>&1 &
    running+=($!)
  done
  for ((shard = 0; shard < shards; shard++)); do
    if ! wait "${running[shard]}" || ! is_clean "$tool" "$logs/$tool.$shard.log"; then
      [[ $verdict == clean ]] && grep -v ' calls$' "$logs/$tool.$shard.log" | sed -n 1,20p | cut -c1-240 || true
      verdict=FAILED status=1
    fi
  done
  count=$(cat "$logs/$tool".*.log | awk '/ calls$/ { n += $2 } END { print n + 0 }')
  if ((count == 0)) || { [[ $tool == coverage ]] && ! check_coverage; }; then
    verdict=FAILED status=1
  fi
  echo "$tool: $verdict, $count calls in $SECONDS s"
done
echo "logs: $logs"
exit $status
