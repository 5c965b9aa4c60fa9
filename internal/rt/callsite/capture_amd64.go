//go:build !purego && !go1.27

package callsite

// Capture records its callers in s. It follows frame pointers, as the runtime's tracer does,
// because runtime.Callers takes longer than a whole collective of two ranks.
//
// The layout of a frame is outside the Go 1 promise, so the build constraint admits only the releases
// on which this package's tests have passed. Later ones use runtime.Callers until it is raised.
//
//go:noescape
func Capture(s *Stack)

// CapturePath is Capture for a Path.
//
//go:noescape
func CapturePath(p *Path)
