package spin

import "golang.org/x/sys/unix"

// Yield lets other threads that wait for this core run first. If they take long, Go's scheduler gives
// the caller's goroutines to another thread.
func Yield() { unix.SyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// YieldUnseen is Yield without a word to Go's scheduler, which therefore wakes no other thread.
func YieldUnseen() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
