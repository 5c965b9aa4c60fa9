//go:build !linux

package cpus

// Allowed identifies the CPUs that this process may use: here, always all of the host's.
func Allowed() string { return "" }

func bind(Slot) (unbind func() error, err error) { return func() error { return nil }, nil }
