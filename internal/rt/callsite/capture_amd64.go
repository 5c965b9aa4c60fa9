//go:build !purego

package callsite

// Capture records its callers in s. It follows frame pointers, as the runtime's tracer does,
// because runtime.Callers takes longer than a whole collective of two ranks.
//
//go:noescape
func Capture(s *Stack)
