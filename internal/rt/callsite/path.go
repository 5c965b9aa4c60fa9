package callsite

import (
	"fmt"
	"math/bits"
	"path"
	"runtime"
	"slices"
	"strings"
)

// A Path is a Stack that is deep enough to reach from anywhere in troupe to the user's program.
type Path [16]uintptr

// Hash stands for the path.
func (p *Path) Hash() (h uint64) {
	for _, pc := range p {
		h = bits.RotateLeft64(h^uint64(pc), 29) * 0x9e3779b97f4a7c15
	}
	return h
}

// Call returns the user's line, or "" if the path has none, and the bare name of the function of
// troupe's that it calls, such as "SendRecv".
func (p *Path) Call() (line, function string) {
	callers := slices.DeleteFunc(slices.Clone(p[:]), func(pc uintptr) bool { return pc == 0 })
	frames := runtime.CallersFrames(callers)
	for more := len(callers) > 0; more && line == ""; {
		var frame runtime.Frame
		if frame, more = frames.Next(); isUsers(frame) && !strings.HasPrefix(frame.Function, "runtime.") { // which makes deferred calls
			line = fmt.Sprintf("%s:%d", path.Base(frame.File), frame.Line)
		} else if strings.HasPrefix(frame.Function, module) {
			function = strings.TrimSuffix(strings.TrimSuffix(frame.Function, "-fm"), "[...]")
		}
	}
	return line, function[strings.LastIndexByte(function, '.')+1:]
}
