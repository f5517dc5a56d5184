# shellcheck shell=bash
# Keeps long output off the terminal. A script that another one starts adds to the same log.

# logged COMMAND...: the output goes to $DDPM_LOG. A failure shows its end, and ends the script.
logged() {
  : "${DDPM_LOG:=$(mktemp --tmpdir ddpm-XXXXXX.log)}"
  echo "+ $*" >> "$DDPM_LOG"
  local start status=0
  start=$(wc -l < "$DDPM_LOG")
  "$@" >> "$DDPM_LOG" 2>&1 || status=$?
  if ((status != 0)); then
    tail -n "+$start" "$DDPM_LOG" | tail -n 40 | cut -c 1-300 >&2
    echo "That failed with status $status. The whole log is $DDPM_LOG" >&2
    exit "$status"
  fi
}
