package topology

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// pin never unlocks the thread, so the runtime discards it, and its affinity, with the goroutine.
func pin(rank int) error {
	runtime.LockOSThread()
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	core := -1
	for range rank%allowed.Count() + 1 {
		for core++; !allowed.IsSet(core); {
			core++
		}
	}
	var one unix.CPUSet
	one.Set(core)
	return unix.SchedSetaffinity(0, &one)
}
