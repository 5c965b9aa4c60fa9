package main

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/troupe/troupe/internal/deploy/natsconn"
)

// A runRecord lets the user's other commands reach the server that "troupe run" has started, whose
// port and token nobody else knows. It is a file that only the user can read.
type runRecord struct {
	PID       int
	Job       string
	Variables natsconn.Variables
}

// runsFolder has the host's name in it, since home folders are often shared.
func runsFolder() (string, error) {
	host, err := os.Hostname()
	if err != nil {
		return "", err
	}
	base := os.Getenv("XDG_RUNTIME_DIR")
	if base == "" {
		base, err = os.UserCacheDir()
	}
	return filepath.Join(base, "troupe", "runs-"+url.PathEscape(host)), err
}

// recordRun writes the record. A job runs as well without one, so it reports no error.
func recordRun(job string, vars natsconn.Variables) (remove func()) {
	folder, err := runsFolder()
	if err != nil || os.MkdirAll(folder, 0o700) != nil {
		return func() {}
	}
	liveRuns() // clears away those of launchers that were killed
	file := filepath.Join(folder, strconv.Itoa(os.Getpid())+".json")
	data, _ := json.Marshal(runRecord{os.Getpid(), job, vars}) // numbers and strings
	_ = os.WriteFile(file, data, 0o600)
	return func() { _ = os.Remove(file) }
}

func liveRuns() (runs []runRecord) {
	folder, err := runsFolder()
	if err != nil {
		return nil
	}
	entries, _ := os.ReadDir(folder) // there is none before the first run
	for _, entry := range entries {
		var run runRecord
		file := filepath.Join(folder, entry.Name())
		if data, err := os.ReadFile(file); err != nil || json.Unmarshal(data, &run) != nil || run.Variables == nil {
			continue
		}
		if isRunning(run.PID) {
			runs = append(runs, run)
		} else {
			_ = os.Remove(file)
		}
	}
	return runs
}

func isRunning(pid int) bool {
	p, err := os.FindProcess(pid)
	if err != nil {
		return false
	}
	defer func() { _ = p.Release() }()
	return runtime.GOOS == "windows" || p.Signal(syscall.Signal(0)) == nil
}

// is tells runs apart by their tokens, which unlike process ids are never used again.
func (r runRecord) is(other runRecord) bool {
	return r.Variables["NATS_TOKEN"] == other.Variables["NATS_TOKEN"]
}

// runsFor returns the runs whose job has that name, or all if there is none: it may be a pool's name.
func runsFor(name string) []runRecord {
	runs := liveRuns()
	if named := slices.DeleteFunc(slices.Clone(runs), func(r runRecord) bool { return r.Job != name }); len(named) > 0 {
		return named
	}
	return runs
}

// findRun returns the only run, or the only one whose job has that name.
func findRun(name string) (*runRecord, error) {
	runs := runsFor(name)
	switch len(runs) {
	case 0:
		return nil, errNoServer
	case 1:
		return &runs[0], nil
	}
	var jobs []string
	for _, run := range runs {
		jobs = append(jobs, strconv.Quote(run.Job))
	}
	return nil, fmt.Errorf("%d jobs are running under \"troupe run\", each with a server of its own: name one of %s", len(runs), strings.Join(jobs, ", "))
}
