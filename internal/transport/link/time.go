package link

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/transport/frame"
)

// Time passes at three rates. Pulses, while data is unacknowledged, pace acknowledgements and probes.
// Beats, while any link is in use, measure silence. Idle checks look for links whose peer is gone.
const (
	maxPulse = 10 * time.Millisecond
	maxBeat  = 250 * time.Millisecond

	ackPulses   = 2 // an acknowledgement waits this long for data to travel with
	probePulses = 4 // a sender waits this long for one, then twice as long each time

	// Patience is how many times DeadAfter a node goes without an echo, or a link without progress,
	// before it gives up. It is also the time between idle checks.
	Patience = 6
)

type clock struct {
	deadAfter, pulse, beat time.Duration

	active  []*Link // those in use, and some that were at the last tick
	pulsing bool    // the next tick is at most a pulse away
	alarm   bool    // the owner does not know that yet

	beating       bool
	echoDue       bool
	echoed        bool          // an echo came since the last beat
	noEcho        time.Duration // time without one
	lastBeat      time.Duration
	lastEcho      time.Duration // the last beat that found one
	lastIdleCheck time.Duration
}

// timers is a link's share of the clock.
type timers struct {
	isActive bool // in clock.active
	watchers int
	checking bool // the link was found idle, or was used directly, and the relay has not brought a frame since
	recent   bool // made or heard since the last idle check

	heard   bool // since the last beat
	silence time.Duration
	moved   bool // data was acknowledged since the last beat
	stalled time.Duration

	ackAge        int // pulses
	wait, backoff int // pulses until the next probe, and between the last two
}

func newClock(deadAfter time.Duration) clock {
	beat := min(deadAfter/10, maxBeat)
	return clock{deadAfter: deadAfter, beat: beat, pulse: min(beat, maxPulse)}
}

func (t *timers) progress() { t.moved, t.wait, t.backoff = true, probePulses, probePulses }

func (l *Link) inUse() bool {
	return l.lost == 0 &&
		(l.watchers > 0 || l.checking || l.out.head != nil || l.backlog > 0 || l.reported != l.received)
}

// Watch adds delta to the number of l's watchers. While it has any, its peer's silence is noticed.
func (e *Endpoint) Watch(l *Link, delta int) {
	if l.watchers += delta; delta > 0 && l.lost == 0 {
		e.activate(l)
		if !l.confirmed {
			// A peer that knows of the link will say goodbye.
			e.probe(l)
		}
	}
}

func (c *clock) activate(l *Link) {
	if !l.isActive {
		// The time before a link came into use is not silence.
		l.isActive, l.heard = true, true
		c.active = append(c.active, l)
	}
	c.startPulses()
}

func (c *clock) startPulses() {
	if !c.pulsing {
		c.pulsing, c.alarm = true, true
	}
}

// Alarm reports, once, that Tick is wanted sooner than it last said, and how soon.
func (e *Endpoint) Alarm() (wait time.Duration, ok bool) {
	ok, e.alarm = e.alarm, false
	return e.pulse, ok
}

// Tick tells the time, from any fixed origin. It returns how long to wait before the next call; zero
// means until an [Endpoint.Alarm].
func (e *Endpoint) Tick(now time.Duration) (wait time.Duration) {
	if now-e.lastIdleCheck >= Patience*e.deadAfter {
		e.lastIdleCheck = now
		e.checkIdle()
	}
	e.prune()
	if !e.beating {
		e.lastBeat, e.lastEcho, e.noEcho, e.echoed = now, now, 0, false
	} else if now-e.lastBeat >= e.beat && len(e.active) > 0 {
		e.heartbeat(now)
		e.prune()
	}
	e.beating, e.pulsing, e.alarm = len(e.active) > 0, false, false
	for _, l := range e.active {
		e.pulseLink(l)
	}

	switch {
	case e.pulsing:
		return e.pulse
	case e.beating:
		return e.lastBeat + e.beat - now
	case len(e.links) > 1 || len(e.links) == 1 && e.links[e.self.ID] == nil:
		return e.lastIdleCheck + Patience*e.deadAfter - now
	}
	return 0
}

func (e *Endpoint) prune() {
	e.active = slices.DeleteFunc(e.active, func(l *Link) bool {
		l.isActive = l.inUse()
		return !l.isActive
	})
}

// pulseLink is a pulse for one link.
func (e *Endpoint) pulseLink(l *Link) {
	if l.reported != l.received {
		if l.ackAge++; l.ackAge >= ackPulses {
			e.answer(l, 0)
		} else {
			e.pulsing = true
		}
	}
	// Once the back-off has grown to a beat, the beats take over.
	if l.out.head != nil && time.Duration(l.backoff)*e.pulse < e.beat {
		e.pulsing = true
		if l.wait--; l.wait == 0 {
			l.backoff *= 2
			l.wait = l.backoff
			e.probe(l)
		}
	}
}

// heartbeat charges the links in use for the time since the last beat, but only if an echo shows that
// this node could have heard them. Even then a long gap counts for little: the node may have been
// paused or cut off for most of it, and its peers deserve a few probes before they count as lost.
func (e *Endpoint) heartbeat(now time.Duration) {
	var charge time.Duration
	if e.echoed {
		charge = min(now-e.lastEcho, e.deadAfter/4)
		e.lastEcho, e.noEcho = now, 0
	} else {
		e.noEcho += min(now-e.lastBeat, e.deadAfter)
	}
	e.lastBeat, e.echoed, e.echoDue = now, false, true
	if e.noEcho >= Patience*e.deadAfter {
		e.LoseAll(CutOff)
		return
	}

	for _, l := range e.active {
		quiet := !l.heard && l.Peer.ID != e.self.ID
		stuck := !l.moved && l.out.head != nil
		l.heard, l.moved = false, false
		l.silence = extend(l.silence, charge, quiet)
		l.stalled = extend(l.stalled, charge, stuck)
		switch {
		case l.silence > e.deadAfter+e.beat: // a healthy peer is quiet for a beat before it is probed
			e.Lose(l, Silent)
		case l.stalled >= Patience*e.deadAfter:
			e.Lose(l, Blocked)
		case l.direct:
			e.beatDirect(l, charge, quiet, stuck)
		case quiet || stuck:
			e.probe(l)
		}
	}
}

func extend(total, by time.Duration, goesOn bool) time.Duration {
	if goesOn {
		return total + by
	}
	return 0
}

// checkIdle puts idle links in use until their peers answer.
func (e *Endpoint) checkIdle() {
	for _, l := range e.sorted() {
		if !l.recent && l.Peer.ID != e.self.ID {
			l.checking = true
			e.activate(l)
			e.answerByRelay(l, frame.Ask)
		}
		l.recent = false
	}
}

// sorted returns the live links, oldest first, so that a run depends on its inputs alone.
func (e *Endpoint) sorted() []*Link {
	return slices.SortedFunc(maps.Values(e.links), func(a, b *Link) int { return cmp.Compare(a.local, b.local) })
}
