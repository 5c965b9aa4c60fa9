// Package fault holds the errors that cross process boundaries, and carries any error across one.
package fault

import (
	"fmt"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/rt/callsite"
)

// A PanicError reports a panic in the user's code.
type PanicError struct {
	Value string // the panic's argument, as fmt prints it
	Stack string // the stack of the goroutine that panicked
	Line  string // the user's line that panicked, such as "solve.go:41", or "" if the stack has none
}

func (e *PanicError) Error() string {
	if e.Line == "" {
		return "panic: " + e.Value
	}
	return "panic: " + e.Value + " (" + e.Line + ")"
}

// Recovered describes the panic whose argument was v. Call it in the deferred function, while the
// frames that panicked are still on the stack.
func Recovered(v any) *PanicError {
	return &PanicError{Value: fmt.Sprint(v), Stack: string(debug.Stack()), Line: callsite.OfPanic()}
}

// A RankError says which rank an error came from.
type RankError struct {
	Rank int
	Node string // the process that ran the rank
	Err  error
}

func (e *RankError) Error() string {
	if e.Node == "" {
		return fmt.Sprintf("rank %d: %v", e.Rank, e.Err)
	}
	return fmt.Sprintf("rank %d on %s: %v", e.Rank, printable.Text(e.Node), e.Err)
}

// Unwrap returns the rank's own error.
func (e *RankError) Unwrap() error { return e.Err }

// A FailedError lists ranks that have failed, in ascending order.
type FailedError struct{ Ranks []int }

func (e *FailedError) Error() string { return Ranks(e.Ranks) + " failed" }

// Also returns an error with the text of err, in which errors.Is and errors.As find the others
// too. It returns nil if err is nil.
func Also(err error, others ...error) error {
	if err == nil {
		return nil
	}
	all := append(make(also, 0, 1+len(others)), err)
	for _, other := range others {
		if other != nil {
			all = append(all, other)
		}
	}
	return &all
}

type also []error

func (a *also) Error() string   { return (*a)[0].Error() }
func (a *also) Unwrap() []error { return *a }

// Count words a number of things whose plural ends in s: "1 message", "2 messages".
func Count[N int | int64 | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// maxRuns keeps a list of scattered ranks to about a line.
const maxRuns = 16

// Bytes words a size, such as "100 bytes" or "21.3 MiB".
func Bytes(n int64) string {
	for i, unit := range [...]string{"GiB", "MiB", "KiB"} {
		if size := int64(1) << (30 - 10*i); n >= size {
			return strings.TrimSuffix(fmt.Sprintf("%.1f", float64(n)/float64(size)), ".0") + " " + unit
		}
	}
	return Count(n, "byte")
}

// Ranks words a sorted list: "rank 3", "ranks 0-2, 4-63". It cuts a very long one short.
func Ranks(ranks []int) string {
	switch len(ranks) {
	case 0:
		return "no ranks"
	case 1:
		return "rank " + strconv.Itoa(ranks[0])
	}
	var runs []string
	for len(ranks) > 0 && len(runs) < maxRuns {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		run := strconv.Itoa(ranks[0])
		if n > 1 {
			run += "-" + strconv.Itoa(ranks[n-1])
		}
		runs, ranks = append(runs, run), ranks[n:]
	}
	text := "ranks " + strings.Join(runs, ", ")
	if len(ranks) > 0 {
		text += fmt.Sprintf(" and %d more", len(ranks))
	}
	return text
}
