version: "2"

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck]
        - name: package-comments
        - name: var-naming
        - name: indent-error-flow
        - name: superfluous-else
    depguard:
      rules:
        server:
          files: ["!$test", "!**/embedded/**", "!**/cmd/**", "!**/bench/**", "!**/internal/natstest/**", "!**/internal/*server*/**"]
          deny:
            - pkg: github.com/nats-io/nats-server
              desc: only package embedded links the server
        samples:
          files: ["**/samples/**", "!$test"]
          deny:
            - pkg: github.com/troupe/troupe/internal
              desc: samples use the public API only
  exclusions:
    presets: [std-error-handling]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
