package durable_test

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/troupe/troupe/internal/actors/durable"
	"github.com/troupe/troupe/internal/encoding/record"
)

// This file is the simulation's hosts, and the actor that they run.

// An effect is one method that ran.
type effect struct {
	kind string // "call", "erase", "post" or "reminder"
	op   int    // of the call that caused it
}

// A host has one shard for one epoch.
type host struct {
	*simulation
	shard    int
	skew     time.Duration
	dead     bool
	resumeAt record.Time // until when it is paused
	leaseEnd record.Time
	actors   map[string]*actor
}

// do runs f on the host, unless that is dead, once it is not paused.
func (h *host) do(f func()) {
	switch {
	case h.dead:
	case h.now < h.resumeAt:
		h.after(time.Duration(h.resumeAt-h.now)*time.Microsecond+h.upTo(time.Millisecond), func() { h.do(f) })
	default:
		f()
	}
}

func (h *host) leased() bool { return h.now < h.leaseEnd }

// scan wakes the keys that have hints, each at its time.
func (h *host) scan() {
	for _, hint := range h.listHints() {
		if key := h.hints[hint]; shardOf(key) == h.shard {
			h.wakeAt(key, hint, hint.Due)
		}
	}
}

func (h *host) wakeAt(key string, hint record.Hint, at record.Time) {
	wait := time.Duration(max(at-h.now.Add(h.skew), 0)) * time.Microsecond
	h.after(wait+h.upTo(100*time.Millisecond), func() {
		h.do(func() {
			if h.leased() {
				a := h.actor(key)
				a.step(func() { a.Wake(hint) })
			}
		})
	})
}

func (h *host) actor(key string) *actor {
	a := h.actors[key]
	if a == nil {
		a = &actor{host: h, key: key}
		a.Init(&h.cfg, (*env)(a))
		h.actors[key] = a
	}
	return a
}

type actor struct {
	durable.Machine
	host       *host
	key        string
	generation int
	effects    []effect
	loaded     []effect
	fenced     bool
	mailbox    []func()
	alarm      record.Time
	idleCheck  bool
}

// step gives the machine an input, and then does what a real host would.
func (a *actor) step(input func()) {
	h := a.host
	input()
	if len(a.mailbox) > 0 && h.leased() {
		a.Activate()
	}
	for len(a.mailbox) > 0 && a.Active() && h.leased() {
		method := a.mailbox[0]
		a.mailbox = a.mailbox[1:]
		method()
	}
	// A deposed host does not know it for some time.
	if h.now-h.leaseEnd > record.Time(0).Add(time.Minute) {
		h.dead = true
	}
	if next := a.Next(); next != record.Never && next != a.alarm {
		a.alarm = next
		a.later(time.Duration(max(next-(*env)(a).Now(), 0))*time.Microsecond, func() {
			if a.alarm == next {
				a.alarm = 0
				a.Tick()
			}
		})
	}
	if a.Active() && !a.idleCheck {
		a.idleCheck = true
		a.later(h.upTo(h.idle), func() {
			if a.idleCheck = false; len(a.mailbox) == 0 {
				a.Rest()
			}
		})
	}
}

func (a *actor) later(d time.Duration, input func()) { a.host.after(d, func() { a.input(input) }) }
func (a *actor) input(f func())                      { a.host.do(func() { a.step(f) }) }

func (a *actor) post(method func()) { a.input(func() { a.mailbox = append(a.mailbox, method) }) }

func (a *actor) gate(f func(error)) {
	if a.host.mutation == noGate {
		f(nil)
		return
	}
	a.Hold(f)
}

// stateAfter is the number of effects since the last erasure.
func stateAfter(effects []effect) []byte {
	n := 0
	for _, e := range effects {
		if n++; e.kind == "erase" {
			n = 0
		}
	}
	if n == 0 {
		return nil
	}
	return strconv.AppendInt(nil, int64(n), 10)
}

func (a *actor) commit(e effect, c durable.Change) {
	if !slices.Equal(a.State(), stateAfter(a.effects)) {
		a.host.failf("%s has the state %q after %v", a.key, a.State(), a.effects)
	}
	a.effects = append(slices.Clip(a.effects), e)
	c.State, c.Erase = stateAfter(a.effects), e.kind == "erase"
	if err := a.Commit(&c); err != nil {
		a.host.failf("commit: %v", err)
	}
}

func message(op int) record.Post {
	return record.Post{Method: "M", Message: strconv.AppendInt(nil, int64(op), 10)}
}

func opOf(p record.Post) int {
	op, _ := strconv.Atoi(string(p.Message))
	return op
}

// call replies with the actor's effects, or with nil if the outcome is unknown.
func (a *actor) call(o *operation, age time.Duration, reply func([]effect)) {
	var change durable.Change
	var known *record.Call
	if o.once {
		var err error
		if known, err = a.Recall(fmt.Sprint(o.number), 1, age); err != nil {
			a.host.failf("recall: %v", err)
		}
		change.Call = &record.Call{ID: fmt.Sprint(o.number), Sum: 1, Done: true}
	}
	if o.to != "" {
		change.Posts = []durable.Outgoing{{To: durable.Address{Key: o.to}, Post: message(o.number)}}
	}
	if o.remindIn > 0 {
		change.Reminders = []record.Reminder{{Name: fmt.Sprint(o.number), At: (*env)(a).Now().Add(o.remindIn), Post: message(o.number)}}
	}
	if o.kind == "erase" && a.State() == nil && change.Empty() {
		o.kind = "read" // there is nothing to erase
	}
	if known != nil || o.kind == "read" {
		_ = a.Commit(new(durable.Change)) // nothing can be too large
	} else if done := change.Call; done != nil && o.kind == "call" && o.number%3 == 0 { // it saves, and so commits twice
		change.Call = &record.Call{ID: done.ID, Sum: done.Sum}
		a.commit(effect{o.kind, o.number}, change)
		_ = a.Commit(&durable.Change{Call: done}) // as above
	} else {
		a.commit(effect{o.kind, o.number}, change)
	}
	seen := append([]effect{}, a.effects...)
	a.gate(func(err error) {
		if err != nil || !a.host.leased() {
			seen = nil
		}
		reply(seen)
	})
}

type delivery struct {
	durable.Receipt
	failed bool
}

func (a *actor) receive(from string, b durable.Batch, reply func(delivery)) {
	var d delivery
	if a.host.mutation == noFloor {
		b.Clock = record.Never
	}
	for _, p := range b.Posts {
		var standing durable.Standing
		if standing, d.Floor = a.Admit(durable.Address{Key: from}, b.Clock, p.Number); standing == durable.Doubtful {
			break
		}
		if standing == durable.Fresh {
			if d.failed = a.host.faulty(); d.failed { // a panic
				break
			}
			a.commit(effect{"post", opOf(p)}, durable.Change{Mark: record.Mark{From: durable.Address{Key: from}, Number: p.Number}})
		}
		d.Handled = p.Number
	}
	a.gate(func(err error) {
		if err != nil {
			d = delivery{failed: true}
		}
		reply(d)
	})
}

// An env is an actor as its machine's surroundings.
type env actor

func (e *env) Now() record.Time { return e.host.now.Add(e.host.skew) }
func (e *env) Random() uint64   { return e.host.Uint64() }
func (e *env) Leased() bool     { return e.host.leased() || e.host.mutation == noLease }
func (e *env) Activated()       { e.fenced = true }

func (e *env) Release(held func(error), err error) { held(err) }

func (e *env) store(op func() durable.Result) {
	request(&e.host.world, func(reply func(durable.Result)) { reply(op()) }, durable.Result{Verdict: durable.Unknown, Err: errTimeout},
		func(r durable.Result) { (*actor)(e).input(func() { e.Stored(r) }) })
}

func (e *env) Load() {
	request(&e.host.world, func(reply func(*version)) { reply(new(e.host.load(e.key))) }, nil, func(v *version) {
		(*actor)(e).input(func() {
			if v == nil {
				e.Stored(durable.Result{Verdict: durable.Unknown, Err: errTimeout})
				return
			}
			e.loaded = v.effects
			e.Stored(durable.Result{Revision: v.revision, Data: v.data})
		})
	})
}

// Write goes by the record's id to tell a repeat from a new write, whose effects are those committed by now.
func (e *env) Write(data []byte, revision uint64) {
	h := e.host
	r, err := record.Decode(data)
	if err != nil || len(data) > r.Size()+r.CallsSize() {
		h.failf("a record of %d bytes was to have at most %d: %v", len(data), r.Size()+r.CallsSize(), err)
	}
	v, repeat := h.writes[r.Write]
	if !repeat {
		if !e.fenced {
			e.effects = e.loaded
		}
		v = version{data: data, effects: e.effects}
		h.writes[r.Write] = v
	}
	first := !e.fenced
	e.store(func() durable.Result {
		if first && h.mutation == noActivation {
			return durable.Result{Revision: revision}
		}
		if h.faulty() && h.IntN(8) == 0 {
			return durable.Result{Verdict: durable.Failed, Err: errTimeout}
		}
		return h.write(e.key, revision, v)
	})
}

func (e *env) Remove(revision uint64) {
	e.store(func() durable.Result {
		e.host.remove(e.key, revision)
		return durable.Result{}
	})
}

func (e *env) File(hint record.Hint) {
	e.store(func() durable.Result {
		if e.host.mutation != noHints {
			e.host.hints[hint] = e.key
		}
		return durable.Result{}
	})
}

func (e *env) Unfile(hint record.Hint) {
	e.host.after(e.host.latency(), func() { delete(e.host.hints, hint) })
}

// answer passes an answer to the machine, unless that has been dormant since it asked.
func (e *env) answer(generation int, f func()) {
	(*actor)(e).input(func() {
		if e.generation == generation {
			f()
		}
	})
}

func (e *env) Deliver(to durable.Address, b durable.Batch) {
	h, generation := e.host, e.generation
	serve := func(reply func(delivery)) {
		a := h.route(to.Key)
		a.post(func() { a.receive(e.key, b, reply) })
	}
	if h.faulty() { // a copy that was held up
		h.after(h.upTo(time.Minute), func() { serve(func(delivery) {}) })
	}
	request(&h.world, serve, delivery{failed: true}, func(d delivery) {
		e.answer(generation, func() { e.Delivered(to, d.Receipt, d.failed) })
	})
}

func (e *env) Query(to durable.Address, number record.Time) {
	generation := e.generation
	request(&e.host.world, func(reply func(record.Time)) {
		a := e.host.route(to.Key)
		a.input(func() {
			a.Query(durable.Address{Key: e.key}, number, func(clock record.Time, _ error) { reply(clock) })
		})
	}, 0, func(clock record.Time) {
		e.answer(generation, func() { e.Queried(to, number, clock) })
	})
}

func (e *env) Fire(r record.Reminder) {
	a, generation := (*actor)(e), e.generation
	a.later(0, func() {
		a.mailbox = append(a.mailbox, func() {
			switch {
			case a.generation != generation || !a.Pending(r.Number):
			case e.Now() < r.At:
				a.host.failf("reminder %s came early", r.Name)
			case a.host.faulty():
				a.Failed(r.Number)
			default:
				a.commit(effect{"reminder", opOf(r.Post)}, durable.Change{Fired: r.Number})
			}
		})
	})
}

func (e *env) Dormant(_ error, hint record.Hint, at record.Time) {
	e.generation++
	if e.fenced = false; hint != (record.Hint{}) && at != record.Never {
		e.host.wakeAt(e.key, hint, at)
	}
}
