package park

import "golang.org/x/sys/unix"

// yieldThread lets other threads that wait for this core run first. If they take long, Go's scheduler
// gives the caller's goroutines to another thread.
func yieldThread() { unix.SyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// yieldThreadUnseen is yieldThread without a word to Go's scheduler, which so wakes no other thread.
func yieldThreadUnseen() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
