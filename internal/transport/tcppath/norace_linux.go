//go:build !race

package tcppath

func synchronize() {}
