package comm

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// yieldThread lets other threads that wait for this core run first.
func yieldThread() { unix.SyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// currentCore returns the number of the core that runs the caller, as a hint.
func currentCore() int {
	var core uint32
	unix.RawSyscallNoError(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&core)), 0, 0)
	return int(core)
}
