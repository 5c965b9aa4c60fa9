// Package faults is a test suite. It runs jobs as real processes, on hosts that are network
// namespaces, against a cluster of three NATS servers, and then kills, pauses and cuts off some of them.
//
//	sudo go test ./faults -v -rounds 20 -seed 1 -parallel 4
//
// Without -rounds it does nothing. It needs Linux, root, iproute2 and nftables, and for some tests
// vde-switch, vde-wirefilter and OpenSSH; a test that lacks one says so and is skipped. The namespaces
// have no name and no route to the outside, and vanish with the test's process.
//
// A round is one scenario, whose layout, victim and timing come from its seed: -seed for the first
// round, and one more for each further one. -scenario limits the rounds to the scenarios that match.
// The seed also turns direct links on, in half of the rounds; the scenarios named direct always have them.
// The tests other than TestRounds are fixed, and -short leaves out the heavy ones.
package faults
