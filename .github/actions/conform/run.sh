#!/usr/bin/env bash
# Builds conform from the action's own checkout and runs it. See action.yml.
set -euo pipefail

bin="$RUNNER_TEMP/conform-bin"
CGO_ENABLED=0 go build -C "$CONFORM_SOURCE" -o "$bin/" \
  -ldflags "-X github.com/conform/conform/internal/version.release=$CONFORM_REF" ./cmd/conform
echo "$bin" >>"$GITHUB_PATH"

words=("$INPUT_COMMAND" --out "$INPUT_OUT")
add_words() { while IFS= read -r -d '' word; do words+=("$word"); done <"$bin/words"; }
if [[ "$INPUT_ARGS" = *[![:space:]]* ]]; then
  # xargs understands quotes and, unlike eval, runs and expands nothing.
  xargs printf '%s\0' <<<"$INPUT_ARGS" >"$bin/words"
  add_words
fi
if [[ -n "$INPUT_REPORTS" ]]; then
  find "$INPUT_REPORTS" -name report.json -print0 | sort -z >"$bin/words"
  add_words
fi

# A summary left by an earlier step must not stand for this one.
rm -f -- "$INPUT_OUT/summary.md"

# The runner must not take a line from a server for a workflow command.
token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
echo "::stop-commands::$token"
code=0
"$bin/conform" "${words[@]}" 2>&1 || code=$?
echo "::$token::"

if [[ -f "$INPUT_OUT/summary.md" ]]; then
  cat -- "$INPUT_OUT/summary.md" >>"$GITHUB_STEP_SUMMARY"
fi
echo "exit-code=$code" >>"$GITHUB_OUTPUT"
exit "$code"
