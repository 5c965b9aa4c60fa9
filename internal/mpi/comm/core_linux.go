package comm

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// currentCore returns the number of the core that runs the caller, as a hint.
func currentCore() int {
	var core uint32
	unix.RawSyscallNoError(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&core)), 0, 0)
	return int(core)
}
