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
      # The layers of docs/architecture.md. A layer's rule refuses all of troupe but what it allows.
      rules:
        internal:
          list-mode: lax
          files:
            - "${base-path}/internal/**"
            - "!${base-path}/internal/{comm,system,inspect,page,jobtest,testkit}/**"
            - "!$test"
          allow:
            - github.com/troupe/troupe/internal/
          deny:
            - {pkg: github.com/troupe/troupe/, desc: "this package lies below all public ones"}
        comm:
          list-mode: lax
          files:
            - "${base-path}/internal/{comm,system,inspect,page}/**"
            - "!$test"
          allow:
            - github.com/troupe/troupe/internal/
            - github.com/troupe/troupe/natsbus
          deny:
            - {pkg: github.com/troupe/troupe/, desc: "this package lies between natsbus and actor"}
        natsbus-and-ranks:
          list-mode: lax
          files:
            - "${base-path}/{natsbus,ranks}/**"
            - "!$test"
          allow:
            - github.com/troupe/troupe/internal/
          deny:
            - {pkg: github.com/troupe/troupe/, desc: "natsbus and ranks import only leaves"}
        actor:
          list-mode: lax
          files:
            - "${base-path}/actor/**"
            - "!$test"
          allow:
            - github.com/troupe/troupe/internal/
            - github.com/troupe/troupe/natsbus
            - github.com/troupe/troupe/ranks
          deny:
            - {pkg: github.com/troupe/troupe/, desc: "that lies above actor"}
        topology-and-observe:
          list-mode: lax
          files:
            - "${base-path}/{topology,observe}/**"
            - "!$test"
          allow:
            - github.com/troupe/troupe/internal/
            - github.com/troupe/troupe/natsbus
            - github.com/troupe/troupe/ranks
            - github.com/troupe/troupe/actor
          deny:
            - {pkg: github.com/troupe/troupe/, desc: "that does not lie below this package"}
        collectives:
          list-mode: lax
          files:
            - "${base-path}/collectives/**"
            - "!$test"
          allow:
            - github.com/troupe/troupe/internal/
            - github.com/troupe/troupe/natsbus
            - github.com/troupe/troupe/ranks
            - github.com/troupe/troupe/actor
            - github.com/troupe/troupe/topology
            - github.com/troupe/troupe/collectives
          deny:
            - {pkg: github.com/troupe/troupe/, desc: "that lies above collectives"}
        embedded:
          list-mode: lax
          files:
            - "${base-path}/embedded/**"
            - "!$test"
          allow:
            - github.com/troupe/troupe/internal/
            - github.com/troupe/troupe/natsbus
            - github.com/troupe/troupe/ranks
            - github.com/troupe/troupe/actor
            - github.com/troupe/troupe/topology
            - github.com/troupe/troupe/embedded
          deny:
            - {pkg: github.com/troupe/troupe/, desc: "that does not lie below embedded"}
        below-comm:
          files:
            - "${base-path}/{internal,natsbus,ranks}/**"
            - "!${base-path}/internal/{comm,system,inspect,page,jobtest,testkit}/**"
            - "!$test"
          deny:
            - {pkg: github.com/troupe/troupe/internal/mpi/comm, desc: "that lies above natsbus"}
            - {pkg: github.com/troupe/troupe/internal/actors/system, desc: "that lies above natsbus"}
            - {pkg: github.com/troupe/troupe/internal/debug/inspect, desc: "that lies above natsbus"}
            - {pkg: github.com/troupe/troupe/internal/debug/page, desc: "that lies above natsbus"}
        comm-itself:
          files:
            - "${base-path}/internal/mpi/comm/**"
            - "!$test"
          deny:
            - {pkg: github.com/troupe/troupe/internal/actors/system, desc: "that lies above internal/mpi/comm"}
            - {pkg: github.com/troupe/troupe/internal/debug/inspect, desc: "that lies above internal/mpi/comm"}
            - {pkg: github.com/troupe/troupe/internal/debug/page, desc: "that lies above internal/mpi/comm"}
        leaves:
          files:
            - "${base-path}/{internal,ranks}/**"
            - "!${base-path}/internal/{comm,system,inspect,page}/**"
            - "!${base-path}/internal/{natsconn,natsserver,natstest,launch,hostfile,jobenv,cpus,spin,vigil,conformance,jobtest,testkit}/**"
            - "!$test"
          deny:
            - {pkg: net, desc: "a leaf does no I/O"}
            - {pkg: os/, desc: "a leaf does no I/O"}
            - {pkg: syscall, desc: "a leaf does no I/O"}
            - {pkg: log, desc: "a leaf does no I/O"}
            - {pkg: golang.org/x/sys/unix, desc: "a leaf does no I/O"}
            - {pkg: github.com/nats-io/, desc: "a leaf does no I/O"}
            - {pkg: github.com/troupe/troupe/internal/nats, desc: "a leaf does no I/O"}
            - {pkg: github.com/troupe/troupe/internal/deploy/launch, desc: "a leaf does no I/O"}
            - {pkg: github.com/troupe/troupe/internal/deploy/hostfile, desc: "a leaf does no I/O"}
            - {pkg: github.com/troupe/troupe/internal/deploy/jobenv, desc: "a leaf does no I/O"}
            - {pkg: github.com/troupe/troupe/internal/rt/cpus, desc: "a leaf does no I/O"}
            - {pkg: github.com/troupe/troupe/internal/rt/spin, desc: "a leaf does no I/O"}
            - {pkg: github.com/troupe/troupe/internal/rt/vigil, desc: "a leaf does no I/O"}
        # Package fault names the sentinel errors of os.
        leaves-os:
          files:
            - "${base-path}/{internal,ranks}/**"
            - "!${base-path}/internal/{comm,system,inspect,page,fault}/**"
            - "!${base-path}/internal/{natsconn,natsserver,natstest,launch,hostfile,jobenv,cpus,spin,vigil,conformance,jobtest,testkit}/**"
            - "!$test"
          deny:
            - {pkg: os$, desc: "a leaf does no I/O"}
        server:
          files:
            - "$all"
            - "!${base-path}/{embedded,cmd,bench,internal/deploy/natsserver,internal/testing/natstest,internal/testing/jobtest}/**"
            - "!$test"
          deny:
            - {pkg: github.com/nats-io/nats-server, desc: "only embedded and the command link the server"}
            - {pkg: github.com/troupe/troupe/internal/deploy/natsserver, desc: "only embedded and the command link the server"}
        telemetry:
          files:
            - "$all"
            - "!${base-path}/observe/**"
            - "!$test"
          deny:
            - {pkg: go.opentelemetry.io/, desc: "only observe links OpenTelemetry"}
        test-helpers:
          files:
            - "$all"
            - "!${base-path}/internal/{conformance,jobtest,natstest,testkit}/**"
            - "!$test"
          deny:
            - {pkg: github.com/troupe/troupe/internal/testing/natstest, desc: "that is for tests"}
            - {pkg: github.com/troupe/troupe/internal/testing/conformance, desc: "that is for tests"}
            - {pkg: github.com/troupe/troupe/internal/testing/jobtest, desc: "that is for tests"}
            - {pkg: github.com/troupe/troupe/internal/testing/testkit, desc: "that is for tests"}
        samples:
          files:
            - "${base-path}/samples/**"
            - "!$test"
          deny:
            - {pkg: github.com/troupe/troupe/internal/, desc: "samples use the public API only"}
  exclusions:
    presets: [std-error-handling]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
