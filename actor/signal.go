package actor

import (
	"context"
	"sync"
	"sync/atomic"
)

// A signal tells one goroutine, once, that something is done. Unlike a channel that is closed, it
// can be used again after that.
type signal chan struct{}

func (s signal) send() { s <- struct{}{} }

// await reports whether it took the signal, which it prefers to the end of ctx.
func (s signal) await(ctx context.Context) bool {
	ended := ctx.Done()
	if ended == nil { // a receive costs less than a select
		<-s
		return true
	}
	select {
	case <-s:
		return true
	case <-ended:
	}
	select {
	case <-s:
		return true
	default:
		return false
	}
}

// A latch is a signal that costs no channel unless its one waiter comes before it opens.
type latch struct {
	met    atomic.Bool // by whichever side comes first
	signal signal      // the waiter's
}

// open may be called once.
func (l *latch) open() {
	if l.met.Swap(true) {
		l.signal.send()
	}
}

// register reports whether the latch is still shut, and so its signal will be sent.
func (l *latch) register(spare *signals) bool {
	if l.met.Load() {
		return false
	}
	if l.signal = spare.get(); l.met.Swap(true) {
		spare.put(l.signal)
		return false
	}
	return true
}

// signals holds spare ones. Each system has its own, since a channel cannot leave the synctest bubble
// that it was made in.
type signals struct{ spare sync.Pool }

func (p *signals) get() signal {
	if s, ok := p.spare.Get().(signal); ok {
		return s
	}
	return make(signal, 1)
}

// put takes a signal that is not sent, or has been received.
func (p *signals) put(s signal) { p.spare.Put(s) }
