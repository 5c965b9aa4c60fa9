package park

import (
	"encoding/binary"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// event is an eventfd that the runtime's poller watches, or nil. Every write to it is an event.
var event = sync.OnceValue(func() syscall.RawConn {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil
	}
	conn, err := os.NewFile(uintptr(fd), "busypoll").SyscallConn()
	if err != nil {
		return nil
	}
	return conn
})

// Only the goroutine of busyPoll uses these.
var (
	increment = binary.NativeEndian.AppendUint64(nil, 1)
	written   bool
	broken    bool
)

// poll returns once the scheduler has polled the network, and reports whether it can be called again.
func poll() bool { return event() != nil && event().Read(trigger) == nil && !broken }

// trigger is called before the wait, which it ends in advance, and again after it.
func trigger(fd uintptr) (done bool) {
	if written {
		written = false
		return true
	}
	_, err := unix.Write(int(fd), increment)
	written, broken = err == nil, err != nil
	return broken
}
