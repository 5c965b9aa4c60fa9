package vigil

import (
	"encoding/binary"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// bell is an eventfd that the runtime's poller watches, or nil. Every write to it is an event.
var bell = sync.OnceValue(func() syscall.RawConn {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil
	}
	conn, err := os.NewFile(uintptr(fd), "vigil").SyscallConn()
	if err != nil {
		return nil
	}
	return conn
})

// Only the goroutine that keeps the vigil uses these.
var (
	stroke = binary.NativeEndian.AppendUint64(nil, 1)
	rung   bool
	broken bool
)

// poll returns once the scheduler has polled the network, and reports whether it can be called again.
func poll() bool { return bell() != nil && bell().Read(ring) == nil && !broken }

// ring is called before the wait, which it ends in advance, and again after it.
func ring(fd uintptr) (done bool) {
	if rung {
		rung = false
		return true
	}
	_, err := unix.Write(int(fd), stroke)
	rung, broken = err == nil, err != nil
	return broken
}
