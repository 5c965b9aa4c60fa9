// Package testkit has what the tests of many packages share, and that needs neither NATS nor troupe.
package testkit

import (
	"flag"
	"os"
	"strconv"
	"testing"
)

// Size returns full in CI's run without the race detector, and otherwise light, which must reach the
// same cases.
func Size(light, full int) int { return UnderRace(light, Full(light, full)) }

// UnderRace returns light under the race detector, which is ten to twenty times slower, and otherwise usual.
func UnderRace(light, usual int) int {
	if Race {
		return light
	}
	return usual
}

// Full returns full if TROUPE_TEST_FULL is set, as it is in CI, and otherwise quick. It is for the
// counts that would take more than a second or two.
func Full(quick, full int) int {
	if os.Getenv("TROUPE_TEST_FULL") != "" {
		return full
	}
	return quick
}

// Slow marks a test that waits five seconds or more for a timer that it cannot shorten, such as that of an
// election in NATS. It runs with TROUPE_TEST_FULL and under the race detector, so both of CI's runs have it.
func Slow(t *testing.T) {
	t.Helper()
	if !Race && Full(0, 1) == 0 {
		t.Skip("it waits long on the real clock: set TROUPE_TEST_FULL, or use -race")
	}
}

// OnlyFull skips a test, for the reason given, except in CI's run without the race detector.
func OnlyFull(t *testing.T, why string) {
	t.Helper()
	if Size(0, 1) == 0 {
		t.Skip(why + ": set TROUPE_TEST_FULL, and leave out -race")
	}
}

// SkipUnderRace skips a long test that has one goroutine, and so no race to find.
func SkipUnderRace(t *testing.T) {
	t.Helper()
	if Race {
		t.Skip("slow with -race, and it has only one goroutine")
	}
}

// Parallel sets the default of -parallel, for a package whose tests mostly wait. TestMain calls it.
func Parallel(n int) {
	testing.Init()
	_ = flag.Set("test.parallel", strconv.Itoa(n)) // Init has defined it
}

// NoLinger is the variable that keeps a child process from sleeping for a second as it exits, which
// it does under the race detector.
const NoLinger = "GORACE=atexit_sleep_ms=0"
