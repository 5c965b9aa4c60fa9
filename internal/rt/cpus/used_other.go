//go:build !unix

package cpus

import "time"

// Used returns 0, for unknown.
func Used() time.Duration { return 0 }
