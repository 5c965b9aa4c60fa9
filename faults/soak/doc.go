// Package soak is a test that looks for slow leaks. It keeps three nodes under a mixed load, on real
// NATS servers, while other nodes come, go and crash:
//
//	go test ./faults/soak -v -timeout 0 -soak 1h
//
// The load has jobs, pools, keyed and durable actors, and direct links unless -direct=false.
// Every result is checked. Up to twelve times the load is brought to rest, and the test logs what the
// nodes and the servers then hold. It fails unless the last sample is where the first was.
//
// Without -soak it does nothing. It needs Unix, and takes the share of a core that -load gives. With
// -artifacts it keeps the nodes' log, and each sample's profiles for "go tool pprof -base".
package soak
