// Package faults is a test suite. It runs jobs and services as real processes, on hosts that are network
// namespaces, and then kills, pauses and cuts off some of them. README.md has the flags and the scenarios.
//
//	sudo go test ./faults -v -rounds 20 -seed 1 -parallel 4
package faults
