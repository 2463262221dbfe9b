name: conform
description: Check a DCP, XDCR or JetStream server on the wire, or merge the reports of such checks.

inputs:
  command:
    description: run, fuzz or report.
    default: run
  args:
    description: More arguments. Quotes group words; nothing is expanded.
    default: ""
  reports:
    description: For report, a folder. Every report.json below it is merged.
    default: ""
  out:
    description: The folder that receives the reports.
    default: conform-report
  artifact:
    description: Upload that folder under this name, even after a failure. Empty uploads nothing.
    default: ""

outputs:
  exit-code:
    description: The exit code of conform. The step fails unless it is 0.
    value: ${{ steps.conform.outputs.exit-code }}

runs:
  using: composite
  steps:
    - name: Find the source
      id: source
      shell: bash
      run: echo "root=$(cd "$GITHUB_ACTION_PATH/../../.." && { pwd -W 2>/dev/null || pwd; })" >>"$GITHUB_OUTPUT"

    - uses: actions/setup-go@v5
      with:
        go-version-file: ${{ steps.source.outputs.root }}/go.mod
        cache: false

    - name: Run conform
      id: conform
      shell: bash
      # Inputs reach the script only as variables, so none is read as shell code.
      env:
        CONFORM_SOURCE: ${{ steps.source.outputs.root }}
        CONFORM_REF: ${{ github.action_ref }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_REPORTS: ${{ inputs.reports }}
        INPUT_OUT: ${{ inputs.out }}
      run: bash "$GITHUB_ACTION_PATH/run.sh"

    - if: ${{ !cancelled() && inputs.artifact != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ inputs.out }}
