package keystore

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/internal/transport/natspath"
)

// A lone server that syncs each write can give the writes of an atomic batch one sync. But it stages a batch in
// files that take several more, also if it does not sync writes, and it tells no client which it does. So a
// pipe times both ways, and uses the faster. Replicated streams need none of this: their log merges syncs.

const (
	// A batch ends at either of these.
	batchWrites = 256
	batchBytes  = 4 << 20

	// A batch is taken to need batchGuess, unless one has been timed within batchMemory.
	batchGuess  = 5 * time.Millisecond
	batchMemory = time.Minute
)

// A batcher holds a pipe's writes back while they would be faster as a batch. The pipe's lock guards it.
type batcher struct {
	allowed bool
	waiting []*request
	singles int  // writes that have been released and not answered
	busy    bool // likewise, a batch

	single time.Duration // of the server's time, for a write
	whole  time.Duration // and for a batch,
	timed  time.Time     // as of then
}

func (p *pipe) allowBatches(allowed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.batcher.allowed = allowed
}

// pays reports whether so many writes are clearly faster as a batch.
func (b *batcher) pays(writes int) bool {
	if !b.allowed || writes < 4 {
		return false
	}
	if time.Since(b.timed) > batchMemory {
		b.whole = 0
	}
	return time.Duration(min(writes, batchWrites))*b.single > cmp.Or(b.whole, batchGuess)*3/2
}

// releaseWrites queues the writes that are not to wait for others to join them.
func (p *pipe) releaseWrites() {
	b := &p.batcher
	if len(b.waiting) == 0 || b.busy || b.singles > 0 && b.pays(b.singles+len(b.waiting)) {
		return
	}
	n, bytes := 0, 0
	for ; n < min(len(b.waiting), batchWrites) && bytes < batchBytes && !b.waiting[n].alone; n++ {
		bytes += len(b.waiting[n].body)
	}
	if b.pays(n) {
		members := slices.Clone(b.waiting[:n])
		p.queue, b.busy = append(p.queue, &request{members: members, done: func(r Result) { p.share(members, r) }}), true
	} else {
		n = len(b.waiting)
		p.queue, b.singles = append(p.queue, b.waiting...), b.singles+n
	}
	if b.waiting = slices.Delete(b.waiting, 0, n); len(b.waiting) == 0 && cap(b.waiting) > windowRequests {
		b.waiting = nil
	}
}

// ended is called for each request that is no longer in flight.
func (b *batcher) ended(r *request, succeeded bool) {
	switch {
	case r.members != nil:
		if b.busy = false; succeeded {
			took := time.Since(r.sent)
			b.whole, b.timed = (3*cmp.Or(b.whole, took)+took)/4, time.Now()
			b.single -= b.single / 64 // so that single writes are timed again
		}
	case r.write:
		if b.singles--; succeeded && b.allowed {
			b.single += (time.Since(r.sent)/time.Duration(r.place) - b.single) / 16
		}
	}
}

// share gives the writes of a batch its result. If one was refused so were all, and each is sent on its own.
func (p *pipe) share(members []*request, r Result) {
	_, refused := errors.AsType[*jetstream.APIError](r.Err)
	if refused = refused || errors.Is(r.Err, natspath.ErrTooLarge) || r.Err == nil && r.count != len(members); refused && !stream.LostRace(r.Err) {
		p.mu.Lock()
		p.batcher.whole, p.batcher.timed = time.Hour, time.Now() // the server may take none for now
		p.mu.Unlock()
	}
	for i, m := range members {
		switch {
		case refused:
			m.alone = true
			p.send(m)
		case r.Err != nil:
			m.done(Result{Err: r.Err})
		default: // its messages have consecutive revisions
			m.done(Result{Revision: r.Revision - uint64(len(members)-1-i)})
		}
	}
}

func publishBatch(conn *nats.Conn, members []*request, reply string) error {
	id := []string{strconv.FormatUint(rand.Uint64(), 36)}
	for i, r := range members {
		m := nats.Msg{Subject: r.subject, Data: r.body, Header: nats.Header{"Nats-Batch-Id": id, "Nats-Batch-Sequence": {strconv.Itoa(i + 1)}}}
		if r.conditional {
			m.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(r.revision, 10))
		}
		if i == len(members)-1 {
			m.Reply = reply
			m.Header.Set("Nats-Batch-Commit", "1")
		}
		if err := conn.PublishMsg(&m); err != nil {
			return err
		}
	}
	return nil
}
