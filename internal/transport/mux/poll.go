package mux

import (
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/rt/park"
	"github.com/troupe/troupe/internal/rt/rankctx"
)

// A goroutine that waits for a message may read the link's direct connection itself, which spares two
// threads from waking. The connection is muted meanwhile. It stays so afterwards, since the next wait is
// usually microseconds away: until no poll has begun for muteFor, or some waiter parks.
const muteFor = time.Millisecond

// A timer looks for such connections. Its thread takes the core of a rank for as long as several round trips.
// So while it finds none it waits twice as long each time, up to mostMutePeriod.
const mostMutePeriod = 8 * muteFor

// pollReads is how often one call of Poll reads, so that a flood cannot hold a waiter whose message has come.
const pollReads = 16

// pollState is a connection's share of polling.
type pollState struct {
	pollers atomic.Int32
	polled  atomic.Int64 // when the latest poll began, by Mux.now
	muted   atomic.Bool  // written under muting.mu
	unread  atomic.Bool  // the last Poll stopped before the end
}

// muting is the set of muted connections.
type muting struct {
	parked atomic.Int32 // waiters that rely on the connections' own readers
	any    atomic.Bool

	mu     sync.Mutex
	conns  []*directConn
	timer  *time.Timer
	period time.Duration
}

func (s *muting) mute(d *directConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d.muted.Swap(true) {
		return
	}
	d.conn.Mute(true)
	s.conns = append(s.conns, d)
	due := s.any.Swap(true) && s.period == muteFor
	switch s.period = muteFor; {
	case due:
	case s.timer == nil:
		s.timer = time.AfterFunc(muteFor, func() { s.unmute(true) })
	default:
		s.timer.Reset(muteFor)
	}
}

// unmute gives the connections that nobody polls back to their readers. The timer spares those that
// were polled lately.
func (s *muting) unmute(byTimer bool) {
	if !s.any.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns = slices.DeleteFunc(s.conns, func(d *directConn) bool {
		if byTimer && d.link.mux.now()-time.Duration(d.polled.Load()) < muteFor || d.pollers.Load() > 0 {
			return false
		}
		d.muted.Store(false)
		d.conn.Mute(false)
		return true
	})
	switch {
	case len(s.conns) > 0 && byTimer:
		s.period = min(2*s.period, mostMutePeriod)
		s.timer.Reset(s.period)
	case len(s.conns) == 0 && s.any.Swap(false):
		s.timer.Stop()
	}
}

// Parking says that a goroutine is about to sleep until a message comes. It calls [Mux.Unparked] afterwards.
func (m *Mux) Parking() {
	m.muting.parked.Add(1)
	m.muting.unmute(false)
}

// Unparked ends what Parking began.
func (m *Mux) Unparked() { m.muting.parked.Add(-1) }

// Mux returns the link's Mux.
func (l *Link) Mux() *Mux { return l.mux }

// Source returns the link's direct connection for a waiter to poll, or nil. Handlers run on the
// goroutine that polls, which must hold no lock that one may take.
func (l *Link) Source() park.Source {
	if d := l.direct.Load(); d != nil && d.conn.CanPoll() && rankctx.Inherited {
		return d
	}
	return nil
}

// Begin implements park.Source.
func (d *directConn) Begin() {
	d.pollers.Add(1)
	d.polled.Store(int64(d.link.mux.now()))
	if !d.muted.Load() {
		d.link.mux.muting.mute(d)
	}
}

// End implements park.Source.
func (d *directConn) End() {
	d.pollers.Add(-1)
	if d.unread.Load() {
		d.unread.Store(false)
		d.conn.Wake()
	}
	if s := &d.link.mux.muting; s.parked.Load() > 0 {
		s.unmute(false)
	}
}

// Poll implements park.Source. It also writes what waits for the writer, whose thread may be slow to wake.
func (d *directConn) Poll() (busy bool) {
	if d.roused.Load() {
		m := d.link.mux
		m.mu.Lock()
		busy = d.canWrite()
		d.flush()
		m.unlock()
	}
	if !d.reading.TryLock() {
		return busy
	}
	defer d.reading.Unlock()
	defer crashOnPanic()
	d.byWaiter = true
	d.conn.Refresh()
	for range pollReads {
		got, err := d.read()
		if err != nil {
			d.fail(err)
		}
		if !got || err != nil {
			return busy
		}
		busy = true
	}
	d.unread.Store(true)
	return busy
}

// crashOnPanic lets a handler's panic end the process, as it does on any other goroutine that delivers.
// The waiter's own recovery would leave the handler's locks held.
func crashOnPanic() {
	if value := recover(); value != nil {
		stack := debug.Stack()
		go func() { panic(fmt.Sprintf("%v\n\n%s", value, stack)) }()
		select {}
	}
}
