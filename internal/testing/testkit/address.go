package testkit

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"testing"
)

// These ports are below the range from which systems pick their own, and those of "troupe run -embed".
const firstPort, ports = 10_000, 10_000

var (
	portOffset = rand.Int64N(ports) // keeps test processes apart
	portsTried atomic.Int64
)

// FreeAddress returns an address on loopback at which nothing listened a moment ago. Unlike the port
// of a closed listener, no connection and no listener on port 0 takes it meanwhile. None is returned twice.
func FreeAddress(t testing.TB) string {
	t.Helper()
	for range 100 {
		address := fmt.Sprint("127.0.0.1:", firstPort+(portOffset+portsTried.Add(1))%ports)
		if l, err := net.Listen("tcp", address); err == nil && l.Close() == nil {
			return address
		}
	}
	t.Fatal("no free port")
	return ""
}
