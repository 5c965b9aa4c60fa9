//go:build !linux

package comm

func currentCore() int { return 0 }
