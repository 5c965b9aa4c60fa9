package durable

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/record"
)

// A Verdict is how an operation on the store ended.
type Verdict uint8

// The verdicts.
const (
	Done    Verdict = iota
	Refused         // the record is at another revision, or another write to it is in flight
	Unknown         // there was no answer: it may have taken effect, or yet do so
	Failed          // it will not succeed if it is repeated
)

// A Result answers an operation on the store.
type Result struct {
	Verdict  Verdict
	Err      error  // unless it is Done
	Revision uint64 // of what was loaded or written; 0 if there is no record
	Data     []byte // what was loaded
}

type operation uint8

const (
	opNone operation = iota
	opLoad
	opFile
	opWrite
	opVerify // a load after a refused write
	opRemove
)

// atOnce is the time of a hint for work that should not wait.
const atOnce Time = 1

// storage is a machine's dealings with the store.
type storage struct {
	op       operation // under way, or to be repeated
	used     bool      // a method has run
	attempts retry
	troubled Time // since when op has been failing; 0 if it has not

	revision    uint64
	storedClock Time
	write       *write // until its outcome is known

	hint   record.Hint   // is in the store, and the next write names it
	filing record.Hint   // is on its way there
	strays []record.Hint // may be removed after a write that has yet to begin
	trash  []record.Hint // may be removed now
}

type write struct {
	data   []byte
	id     uint64
	change uint64 // the last that it covers
	clock  Time
	strays []record.Hint
}

func (s *storage) removing() bool { return s.op == opRemove }

func (m *Machine) advanceStorage(now Time) {
	if m.op == opNone {
		m.op = m.choose(now)
	}
	if m.op == opNone || m.attempts.busy || !m.due(m.attempts.at, now) {
		return
	}
	m.attempts.busy = true
	switch m.op {
	case opLoad, opVerify:
		m.env.Load()
	case opFile:
		m.env.File(m.filing)
	case opWrite:
		m.env.Write(m.write.data, m.revision)
	default:
		m.env.Remove(m.revision)
	}
}

// choose prepares the next operation, or else may put the machine to sleep.
func (m *Machine) choose(now Time) operation {
	if m.phase == loading {
		return opLoad
	}
	settling := m.phase == active && m.settling(now)
	wakeAt := m.next
	if settling {
		m.forgetCalls(now)
	}
	due := m.needsAttention()
	removable := settling && m.blank()
	switch {
	case m.phase == fencing:
	case removable, settling && m.rest == resting && due == record.Never:
		m.replaceHint(record.Hint{})
	case m.hint == record.Hint{} && due != record.Never && (m.used || !m.blank()),
		m.hint.Due > due,
		settling && m.rest == resting && m.hint.Due < due && due > now:
		m.filing = record.Hint{Due: due, ID: m.env.Random()}
		return opFile
	}

	tidy := m.tidyAt != 0 && (settling || m.due(m.tidyAt, now))
	if m.phase == fencing || !m.Saved() || tidy || len(m.strays) > 0 {
		if !m.env.Leased() {
			m.due(now.Add(leasePoll), now)
			return opNone
		}
		m.beginWrite(now)
		return opWrite
	}
	if removable {
		return opRemove
	}
	if m.rest == working || settling {
		m.emptyTrash()
	}
	if settling {
		if due > now || wakeAt == record.Never {
			wakeAt = min(wakeAt, due)
		}
		m.sleep(nil, wakeAt)
	}
	return opNone
}

// settling reports whether the machine is to go dormant once its record is in order.
func (m *Machine) settling(now Time) bool {
	switch m.rest {
	case working:
		return false
	case leaving:
		return true
	}
	return !m.awaiting() && m.next > now.Add(restMargin)
}

// blank reports whether the record has never held anything that matters, and holds nothing now.
func (m *Machine) blank() bool { return m.clock == 0 && len(m.record.Calls) == 0 }

// needsAttention returns when the record is to be looked at, even if no message comes.
func (m *Machine) needsAttention() Time {
	r, due := &m.record, record.Never
	if len(r.Outboxes) > 0 || m.blank() {
		return atOnce
	}
	if len(r.Reminders) > 0 {
		due = r.Reminders[0].At
	}
	if n := len(r.Calls); n > 0 && r.State == nil { // an erased actor keeps no replies for longer than it must
		due = min(due, r.Calls[n-1].At.Add(CallsLast))
	}
	return due
}

func (m *Machine) replaceHint(h record.Hint) {
	switch old := m.hint; old {
	case record.Hint{}:
	case m.record.Hint:
		m.strays = append(m.strays, old)
	default: // no write has named it
		m.trash = append(m.trash, old)
	}
	m.hint = h
}

func (m *Machine) emptyTrash() {
	for _, h := range m.trash {
		m.env.Unfile(h)
	}
	m.trash = nil
}

func (m *Machine) beginWrite(now Time) {
	r := &m.record
	if m.phase == active {
		m.forgetCalls(now)
		if m.clock != 0 {
			r.Clock = m.tick(now)
		}
	}
	if m.Saved() {
		m.committed++
	}
	if r.State != nil && m.hint == (record.Hint{Due: atOnce, ID: m.hint.ID}) && r.Hint != m.hint && m.needsAttention() == record.Never {
		m.replaceHint(record.Hint{}) // it was for a record that was only read
	}
	r.Write, r.Hint, m.tidyAt = m.env.Random(), m.hint, 0
	m.write = &write{data: r.Encode(), id: r.Write, change: m.committed, clock: r.Clock, strays: m.strays}
	m.strays = nil
}

// Stored answers the operation that is under way.
func (m *Machine) Stored(r Result) {
	now := m.env.Now()
	switch {
	case r.Verdict == Failed:
		m.fail(r.Err, now)
	case r.Verdict == Refused:
		m.op, m.attempts.busy = opVerify, false
	case r.Verdict == Unknown:
		m.repeat(r.Err, now)
	case m.op == opVerify:
		m.verify(r, now)
	case m.op == opWrite:
		m.landed(r.Revision)
	case m.op == opLoad:
		m.loaded(r, now)
	case m.op == opFile:
		m.succeed()
		m.replaceHint(m.filing)
	default:
		m.emptyTrash()
		m.sleep(nil, record.Never)
	}
	m.advance()
}

func (m *Machine) succeed() { m.op, m.attempts, m.troubled = opNone, retry{}, 0 }

func (m *Machine) fail(err error, now Time) {
	if m.write != nil {
		m.strays = append(m.strays, m.write.strays...)
	}
	m.sleep(err, now)
}

// repeat has the operation tried again, within the machine's patience.
func (m *Machine) repeat(err error, now Time) {
	if m.troubled == 0 {
		m.troubled = now
	}
	if now >= m.troubled.Add(m.cfg.Patience) {
		m.fail(fmt.Errorf("JetStream was unavailable for %v: check that most of its servers are up: %w", m.cfg.Patience, err), now)
		return
	}
	m.attempts.fail(now)
	m.attempts.at = min(m.attempts.at, now.Add(250*time.Millisecond))
}

func (m *Machine) loaded(r Result, now Time) {
	var stored record.Record
	if r.Revision != 0 {
		var err error
		if stored, err = record.Decode(r.Data); err != nil {
			m.fail(err, now)
			return
		}
	}
	m.succeed()
	m.phase, m.record, m.revision = fencing, stored, r.Revision
	m.clock, m.hint, m.callsSize = stored.Clock, stored.Hint, stored.CallsSize()
	m.floor = stored.Floor
}

var errInFlight = errors.New("the record is not at the revision that was read")

// verify finds out what became of a write that was refused, perhaps because an earlier attempt had landed.
func (m *Machine) verify(r Result, now Time) {
	if r.Revision <= m.revision && (r.Revision != 0 || m.revision == 0) { // a stale read, or a write in flight
		m.op = opWrite
		m.repeat(errInFlight, now)
		return
	}
	switch stored, err := record.Decode(r.Data); {
	case err == nil && stored.Write == m.write.id:
		m.landed(r.Revision)
	case m.phase == fencing: // nothing has run yet
		m.strays, m.write = append(m.strays, m.write.strays...), nil
		m.phase, m.op = loading, opLoad
		m.repeat(ErrConflict, now)
	default:
		m.fail(ErrConflict, now)
	}
}

func (m *Machine) landed(revision uint64) {
	w := m.write
	m.succeed()
	m.write, m.revision, m.saved, m.storedClock = nil, revision, w.change, w.clock
	for _, h := range w.strays {
		if h != m.hint {
			m.trash = append(m.trash, h)
		}
	}
	n := 0
	for ; n < len(m.held) && m.held[n].change <= m.saved; n++ {
		m.env.Release(m.held[n].release, nil)
	}
	if m.held = slices.Delete(m.held, 0, n); len(m.held) == 0 && cap(m.held) > 2 {
		m.held = nil
	}
	if m.phase == fencing {
		m.phase = active
		m.env.Activated()
	}
}
