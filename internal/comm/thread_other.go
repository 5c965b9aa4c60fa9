//go:build !linux

package comm

func yieldThread() {}

func currentCore() int { return 0 }
