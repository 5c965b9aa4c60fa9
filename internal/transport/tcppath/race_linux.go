//go:build race

package tcppath

import "sync/atomic"

var traffic atomic.Uint64

// synchronize shows the race detector that a write to a socket comes before the read of it, as package
// syscall does for its own calls. The nodes of a test share one process.
func synchronize() { traffic.Add(1) }
