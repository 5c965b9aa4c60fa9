// Package ranks lets any code ask which rank it runs as, with nothing passed down to it.
//
// Ranks are dense. A job or pool of n actors uses 0 to n-1, and an actor keeps its rank through
// restarts. A lone actor gets the lowest free rank of its system, from 1 up; 0 stands for the
// program itself. A [Registry] hands ranks to plain goroutines.
//
// # Where a goroutine's rank misleads
//
// [Current], [Here] and [Local.Get] read the goroutine's profiler labels, so a goroutine has the
// rank of the one that started it, and profiles show the labels "group" and "rank". It follows that:
//
//   - a shared worker, such as a NATS subscription's callback, has the rank of whoever started it,
//     not of whoever gave it work;
//   - a callback of [time.AfterFunc] has no rank, and one of [context.AfterFunc] has the rank of
//     whoever cancelled the context;
//   - [runtime/pprof.Do] keeps the rank if it is given the rank's context, and otherwise erases it,
//     as it does when it sets a label named "rank";
//   - a goroutine that outlives its job, or its actor's life, has no rank from then on.
//
// In such places pass the context, and use [Of] and [Local.Of], which are always exact.
//
// Reading a goroutine's labels takes a go:linkname. The build tag nolinkname does without it: then
// Current, Here and Local.Get find no rank and log why, once, and all else works as before.
package ranks

import (
	"context"

	"github.com/troupe/troupe/internal/rt/rankctx"
)

// A Seat is a place in a group of ranks.
type Seat struct {
	Group string // names the job, pool or registry
	Rank  int
	Size  int // of the job or pool; a registry's capacity; 0 if there is no bound
}

// Current returns the calling goroutine's rank, or 0 if it has none.
func Current() int {
	if s := rankctx.Current(); s != nil {
		return s.Rank()
	}
	return 0
}

// Here returns the calling goroutine's seat, and whether it has one.
func Here() (Seat, bool) { return describe(rankctx.Current()) }

// Of returns the seat that ctx belongs to, and whether there is one. Any goroutine may ask.
func Of(ctx context.Context) (Seat, bool) { return describe(rankctx.Of(ctx)) }

func describe(s *rankctx.Seat) (Seat, bool) {
	if s == nil {
		return Seat{}, false
	}
	return Seat{Group: s.Group(), Rank: s.Rank(), Size: s.Size()}, true
}
