version: "2"
run:
  tests: true
  timeout: 10m
  allow-serial-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocognit
    - gocritic
    - intrange
    - nolintlint
    - revive
    - unconvert
    - unparam
    - wastedassign
  settings:
    gocognit:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
    errcheck:
      # Nothing useful can be done when the terminal refuses a write.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/conform/conform]
