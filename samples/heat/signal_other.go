//go:build !unix

package main

import "os"

// saveRequests has none to give, since there is no SIGUSR1.
func saveRequests() <-chan os.Signal { return nil }
