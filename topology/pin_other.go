//go:build !linux

package topology

import "runtime"

func pin(int) error {
	runtime.LockOSThread()
	return nil
}
