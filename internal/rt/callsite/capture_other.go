//go:build !amd64 || purego || go1.27

package callsite

import "runtime"

// Capture records its callers in s.
func Capture(s *Stack) { clear(s[runtime.Callers(3, s[:]):]) }

// CapturePath is Capture for a Path.
func CapturePath(p *Path) { clear(p[runtime.Callers(3, p[:]):]) }
