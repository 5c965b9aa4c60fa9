// Package callsite finds the line of the user's program that called troupe.
package callsite

import (
	"fmt"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// A Stack holds the innermost return addresses of a goroutine, zeros after the last.
// It is deep enough to reach from any collective to its caller.
type Stack [8]uintptr

var described sync.Map // Stack to string; as many entries as the program has call paths

// String returns the user's line, such as "solve.go:41", or "" if the stack has none.
func (s Stack) String() string {
	if line, ok := described.Load(s); ok {
		return line.(string)
	}
	depth := slices.Index(s[:], 0)
	if depth < 0 {
		depth = len(s)
	}
	line, _ := search(slices.Clone(s[:depth]), "")
	described.Store(s, line)
	return line
}

// Here returns the user's line on the calling goroutine, and whether a function whose name
// contains inside is among the callers. It walks the whole stack.
func Here(inside string) (line string, found bool) {
	for depth := 64; ; depth *= 4 {
		callers := make([]uintptr, depth)
		if n := runtime.Callers(2, callers); n < depth {
			return search(callers[:n], inside)
		}
	}
}

// OfPanic returns the user's line that raised the panic under way, or that called the library
// which did. It is for a deferred function, and returns "" if there is no such line nearby.
func OfPanic() string {
	callers := make([]uintptr, 64)
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers)])
	for raised, more := false, true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if raised && isUsers(frame) && !isStandard(frame) {
			return fmt.Sprintf("%s:%d", path.Base(frame.File), frame.Line)
		}
		raised = raised || frame.Function == "runtime.gopanic"
	}
	return ""
}

func search(callers []uintptr, function string) (line string, found bool) {
	frames := runtime.CallersFrames(callers)
	for more := len(callers) > 0; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if line == "" && isUsers(frame) {
			line = fmt.Sprintf("%s:%d", path.Base(frame.File), frame.Line)
		}
		found = found || strings.Contains(frame.Function, function)
	}
	return line, found
}

// module is the prefix of troupe's import paths, wherever under internal/ this package lies.
var module = func() string {
	self := reflect.TypeFor[Stack]().PkgPath()
	return self[:strings.LastIndex(self, "/internal/")+1]
}()

func isUsers(frame runtime.Frame) bool {
	if !strings.HasSuffix(frame.File, ".go") {
		return false
	}
	name, ours := strings.CutPrefix(frame.Function, module)
	return !ours || strings.HasPrefix(name, "samples/") || strings.HasSuffix(frame.File, "_test.go")
}
