package actor

import (
	"context"
	"sync"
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

// signals holds spare ones. Each system has its own, since a channel cannot leave the synctest bubble
// that it was made in.
type signals struct{ spare sync.Pool }

func (p *signals) get() signal {
	if s, ok := p.spare.Get().(signal); ok {
		return s
	}
	return make(signal, 1)
}

// put takes a signal that has been sent and received.
func (p *signals) put(s signal) { p.spare.Put(s) }
