//go:build !linux

package vigil

func poll() bool { return false }
