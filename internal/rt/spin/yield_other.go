//go:build !linux

package spin

// Yield does nothing on this system.
func Yield() {}

// YieldUnseen does nothing on this system.
func YieldUnseen() {}
