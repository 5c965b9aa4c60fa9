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
      # The layers of docs/architecture.md, from the bottom up. A layer's rule refuses all of troupe
      # but itself and the layers below it.
      rules:
        rt:
          list-mode: lax
          files: ["${base-path}/internal/rt/**", "!$test"]
          allow:
            - github.com/troupe/troupe/internal/rt/
          deny: [{pkg: github.com/troupe/troupe/, desc: "that does not lie below rt"}]
        encoding:
          list-mode: lax
          files: ["${base-path}/internal/encoding/**", "!$test"]
          allow:
            - github.com/troupe/troupe/internal/rt/
            - github.com/troupe/troupe/internal/encoding/
          deny: [{pkg: github.com/troupe/troupe/, desc: "that does not lie below encoding"}]
        report:
          list-mode: lax
          files: ["${base-path}/internal/report/**", "!$test"]
          allow:
            - github.com/troupe/troupe/internal/rt/
            - github.com/troupe/troupe/internal/encoding/
            - github.com/troupe/troupe/internal/report/
          deny: [{pkg: github.com/troupe/troupe/, desc: "that does not lie below report"}]
        transport:
          list-mode: lax
          files: ["${base-path}/internal/transport/**", "!$test"]
          allow:
            - github.com/troupe/troupe/internal/rt/
            - github.com/troupe/troupe/internal/encoding/
            - github.com/troupe/troupe/internal/report/
            - github.com/troupe/troupe/internal/transport/
          deny: [{pkg: github.com/troupe/troupe/, desc: "that does not lie below transport"}]
        store:
          list-mode: lax
          files: ["${base-path}/internal/store/**", "!$test"]
          allow:
            - github.com/troupe/troupe/internal/rt/
            - github.com/troupe/troupe/internal/encoding/
            - github.com/troupe/troupe/internal/report/
            - github.com/troupe/troupe/internal/transport/
            - github.com/troupe/troupe/internal/store/
          deny: [{pkg: github.com/troupe/troupe/, desc: "that does not lie below store"}]
        natsbus:
          list-mode: lax
          files: ["${base-path}/natsbus/**", "!$test"]
          allow:
            - github.com/troupe/troupe/internal/rt/
            - github.com/troupe/troupe/internal/encoding/
            - github.com/troupe/troupe/internal/report/
            - github.com/troupe/troupe/internal/transport/
            - github.com/troupe/troupe/internal/store/
            - github.com/troupe/troupe/natsbus
          deny: [{pkg: github.com/troupe/troupe/, desc: "that does not lie below natsbus"}]
        mpi:
          list-mode: lax
          files: ["${base-path}/internal/mpi/**", "!$test"]
          allow:
            - github.com/troupe/troupe/internal/rt/
            - github.com/troupe/troupe/internal/encoding/
            - github.com/troupe/troupe/internal/report/
            - github.com/troupe/troupe/internal/transport/
            - github.com/troupe/troupe/internal/store/
            - github.com/troupe/troupe/natsbus
            - github.com/troupe/troupe/internal/mpi/
          deny: [{pkg: github.com/troupe/troupe/, desc: "that does not lie below mpi"}]
        actors:
          list-mode: lax
          files: ["${base-path}/internal/actors/**", "!$test"]
          allow:
            - github.com/troupe/troupe/internal/rt/
            - github.com/troupe/troupe/internal/encoding/
            - github.com/troupe/troupe/internal/report/
            - github.com/troupe/troupe/internal/transport/
            - github.com/troupe/troupe/internal/store/
            - github.com/troupe/troupe/natsbus
            - github.com/troupe/troupe/internal/mpi/
            - github.com/troupe/troupe/internal/actors/
          deny: [{pkg: github.com/troupe/troupe/, desc: "that does not lie below actors"}]
        debug:
          list-mode: lax
          files: ["${base-path}/internal/debug/**", "!$test"]
          allow:
            - github.com/troupe/troupe/internal/rt/
            - github.com/troupe/troupe/internal/encoding/
            - github.com/troupe/troupe/internal/report/
            - github.com/troupe/troupe/internal/transport/
            - github.com/troupe/troupe/internal/store/
            - github.com/troupe/troupe/natsbus
            - github.com/troupe/troupe/internal/mpi/
            - github.com/troupe/troupe/internal/actors/
            - github.com/troupe/troupe/internal/debug/
          deny: [{pkg: github.com/troupe/troupe/, desc: "that does not lie below debug"}]
        deploy:
          list-mode: lax
          files: ["${base-path}/internal/deploy/**", "!$test"]
          allow:
            - github.com/troupe/troupe/internal/rt/
            - github.com/troupe/troupe/internal/encoding/
            - github.com/troupe/troupe/internal/report/
            - github.com/troupe/troupe/internal/transport/
            - github.com/troupe/troupe/internal/store/
            - github.com/troupe/troupe/natsbus
            - github.com/troupe/troupe/internal/mpi/
            - github.com/troupe/troupe/internal/actors/
            - github.com/troupe/troupe/internal/debug/
            - github.com/troupe/troupe/internal/deploy/
          deny: [{pkg: github.com/troupe/troupe/, desc: "that does not lie below deploy"}]
        ranks:
          list-mode: lax
          files: ["${base-path}/ranks/**", "!$test"]
          allow:
            - github.com/troupe/troupe/internal/rt/
          deny: [{pkg: github.com/troupe/troupe/, desc: "that does not lie below ranks"}]
        actor:
          list-mode: lax
          files: ["${base-path}/actor/**", "!$test"]
          allow:
            - github.com/troupe/troupe/internal/
            - github.com/troupe/troupe/natsbus
            - github.com/troupe/troupe/ranks
          deny: [{pkg: github.com/troupe/troupe/, desc: "that does not lie below actor"}]
        topology-and-observe:
          list-mode: lax
          files: ["${base-path}/{topology,observe}/**", "!$test"]
          allow:
            - github.com/troupe/troupe/internal/
            - github.com/troupe/troupe/natsbus
            - github.com/troupe/troupe/ranks
            - github.com/troupe/troupe/actor
          deny: [{pkg: github.com/troupe/troupe/, desc: "that does not lie below topology-and-observe"}]
        collectives:
          list-mode: lax
          files: ["${base-path}/collectives/**", "!$test"]
          allow:
            - github.com/troupe/troupe/internal/
            - github.com/troupe/troupe/natsbus
            - github.com/troupe/troupe/ranks
            - github.com/troupe/troupe/actor
            - github.com/troupe/troupe/topology
            - github.com/troupe/troupe/collectives
          deny: [{pkg: github.com/troupe/troupe/, desc: "that does not lie below collectives"}]
        embedded:
          list-mode: lax
          files: ["${base-path}/embedded/**", "!$test"]
          allow:
            - github.com/troupe/troupe/internal/
            - github.com/troupe/troupe/natsbus
            - github.com/troupe/troupe/ranks
            - github.com/troupe/troupe/actor
            - github.com/troupe/troupe/topology
            - github.com/troupe/troupe/embedded
          deny: [{pkg: github.com/troupe/troupe/, desc: "that does not lie below embedded"}]
        testing:
          files: ["$all", "!${base-path}/{internal/testing,embedded/troupetest}/**", "!$test"]
          deny: [{pkg: github.com/troupe/troupe/internal/testing/, desc: "that is for tests"}]
        samples:
          files: ["${base-path}/samples/**", "!$test"]
          deny: [{pkg: github.com/troupe/troupe/internal/, desc: "samples use the public API only"}]

        # Protocols, formats and algorithms, which tests step without a network.
        no-io:
          files:
            - "${base-path}/internal/{encoding/codec,encoding/npy,encoding/record,encoding/schema,encoding/wire,report/*,transport/frame,transport/link}/**"
            - "${base-path}/internal/mpi/{agree,bootstrap,factor,kernel,match,membership,rendezvous,schedule}/**"
            - "${base-path}/internal/actors/{durable,lease,method,outbox,placement}/**"
            - "!$test"
          deny:
            - {pkg: net$, desc: "this package does no I/O"}
            - {pkg: os$, desc: "this package does no I/O"}
            - {pkg: os/, desc: "this package does no I/O"}
            - {pkg: syscall, desc: "this package does no I/O"}
            - {pkg: log, desc: "this package does no I/O"}
            - {pkg: golang.org/x/sys/unix, desc: "this package does no I/O"}
            - {pkg: github.com/nats-io/, desc: "this package does no I/O"}
            - {pkg: github.com/troupe/troupe/natsbus, desc: "this package does no I/O"}
            - {pkg: github.com/troupe/troupe/internal/store/, desc: "this package does no I/O"}

        # What a program links.
        server:
          files:
            - "$all"
            - "!${base-path}/{embedded,cmd,bench,internal/deploy/natsserver,internal/testing}/**"
            - "!$test"
          deny:
            - {pkg: github.com/nats-io/nats-server, desc: "only embedded and the command link the server"}
            - {pkg: github.com/troupe/troupe/internal/deploy/natsserver, desc: "only embedded and the command link the server"}
        telemetry:
          files: ["$all", "!${base-path}/observe/**", "!$test"]
          deny: [{pkg: go.opentelemetry.io/, desc: "only observe links OpenTelemetry"}]
  exclusions:
    presets: [std-error-handling]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
