package callsite

import (
	"fmt"
	"path"
	"reflect"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
)

// mostGoroutines bounds the time that a profile takes to write, at about 30 µs each.
const mostGoroutines = 4096

var (
	labelsLine = regexp.MustCompile(`(?m)^# labels: .*"group":("(?:[^"\\]|\\.)*").*"rank":"(\d+)"`)
	frameLine  = regexp.MustCompile(`(?m)^#\t0x\w+\t+(\S+)\+0x\w+\t+(.+):(\d+)$`)
)

// OfRanks returns, by group and rank, the user's line on each goroutine that has a rank's profiler
// labels and a function whose name contains inside among its callers. Labels do not tell jobs of one
// name apart, so a rank that is at two lines gets none. In a process with very many goroutines it returns nil.
func OfRanks(inside string) map[string]map[int]string {
	var profile strings.Builder
	if runtime.NumGoroutine() > mostGoroutines || pprof.Lookup("goroutine").WriteTo(&profile, 1) != nil {
		return nil
	}
	lines := map[string]map[int]string{}
	for record := range strings.SplitSeq(profile.String(), "\n\n") {
		if !strings.Contains(record, inside) {
			continue
		}
		labels := labelsLine.FindStringSubmatch(record)
		if labels == nil {
			continue
		}
		group, _ := strconv.Unquote(labels[1]) // both have matched the form that these take
		rank, _ := strconv.Atoi(labels[2])
		for _, f := range frameLine.FindAllStringSubmatch(record, -1) {
			if frame := (runtime.Frame{Function: f[1], File: f[2]}); isUsers(frame) && !isStandard(frame) {
				if lines[group] == nil {
					lines[group] = map[int]string{}
				}
				line := fmt.Sprintf("%s:%s", path.Base(frame.File), f[3])
				if other, seen := lines[group][rank]; seen && other != line {
					line = ""
				}
				lines[group][rank] = line
				break
			}
		}
	}
	return lines
}

// standardSource is the folder of the standard library's source, or empty under -trimpath.
var standardSource = func() string {
	f := runtime.FuncForPC(reflect.ValueOf(strings.Fields).Pointer())
	file, _ := f.FileLine(f.Entry())
	return strings.TrimSuffix(file, "strings/strings.go")
}()

func isStandard(frame runtime.Frame) bool {
	if standardSource != "" {
		return strings.HasPrefix(frame.File, standardSource)
	}
	first, _, _ := strings.Cut(frame.File, "/")
	return !strings.Contains(first, ".") && !strings.HasPrefix(frame.Function, "main.")
}
