//go:build !linux

package park

// yieldThread does nothing on this system.
func yieldThread() {}

// yieldThreadUnseen does nothing on this system.
func yieldThreadUnseen() {}
