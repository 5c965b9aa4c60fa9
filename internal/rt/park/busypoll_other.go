//go:build !linux

package park

func poll() bool { return false }
