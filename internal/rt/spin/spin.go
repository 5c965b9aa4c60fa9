// Package spin has what those who poll instead of sleeping have in common: they let other threads
// run meanwhile, and poll ever less often while that is in vain.
package spin

import "sync/atomic"

const (
	freeMisses = 3
	mostMisses = 12 // then one wait in 512 spins
)

// A Backoff says how often a wait should spin. The zero value says always. Goroutines may share one,
// and then may lose each other's reports, which does no harm.
type Backoff struct{ misses atomic.Uint32 }

// Period returns n if one wait in n should spin.
func (b *Backoff) Period() uint32 { return 1 << (max(b.misses.Load(), freeMisses) - freeMisses) }

// Hit reports a spin that saw what it waited for. It writes nothing while all do.
func (b *Backoff) Hit() {
	if misses := b.misses.Load(); misses > 0 {
		b.misses.Store(misses / 2)
	}
}

// Miss reports a spin in vain.
func (b *Backoff) Miss() { b.misses.Store(min(b.misses.Load()+1, mostMisses)) }

// Crowded reports a spin that did harm, and makes spins as rare as they get.
func (b *Backoff) Crowded() { b.misses.Store(mostMisses) }
