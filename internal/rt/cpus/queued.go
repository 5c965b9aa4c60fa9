package cpus

import (
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// Queued returns how long the process's threads have been ready to run and had no core. Only Linux says.
func Queued() (sum time.Duration) {
	threads, _ := filepath.Glob("/proc/self/task/*/schedstat")
	for _, file := range threads {
		var ran, queued time.Duration
		text, _ := os.ReadFile(file) // a thread that has just ended adds nothing
		if _, err := fmt.Sscan(string(text), &ran, &queued); err == nil {
			sum += queued
		}
	}
	return sum
}
