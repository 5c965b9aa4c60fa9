package durable

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/record"
)

// An actor remembers its latest MostCalls calls that had an id, each for CallsLast.
const (
	MostCalls = 1000
	CallsLast = time.Hour
)

const (
	longestID = 40

	// clockMargin allows for the time that a repeat took to arrive, and for the hosts' clocks.
	clockMargin = time.Second
)

// The errors of [Machine.Recall].
var (
	ErrReused    = errors.New("a call with that id has run, with another method or message: give each call its own id")
	ErrForgotten = errors.New("the actor has handled too many calls since the first attempt to know whether that ran")
)

// CallID returns what a record holds for an id, which is a hash if it is long.
func CallID(id string) string {
	if len(id) <= longestID {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return "#" + hex.EncodeToString(sum[:longestID/2])
}

// Recall returns the call that had a [CallID], or nil if it is to run. If troupe is repeating the call, age
// is the time since the first attempt. The machine must be active, and the result is good until its next commit.
func (m *Machine) Recall(id string, sum uint64, age time.Duration) (*record.Call, error) {
	switch i := m.callOf(id); {
	case i >= 0 && m.record.Calls[i].Sum != sum:
		return nil, ErrReused
	case i >= 0:
		return &m.record.Calls[i], nil
	case age > 0 && m.record.Forgotten != 0 && m.env.Now().Add(-age-clockMargin) <= m.record.Forgotten:
		return nil, ErrForgotten
	}
	return nil, nil
}

func (m *Machine) callOf(id string) int {
	for i := range m.record.Calls {
		if m.record.Calls[i].ID == id {
			return i
		}
	}
	return -1
}

// remember adds a call, or completes the latest. Where room is short, results go before ids do: a repeat
// that finds no result fails, and one that finds no id runs again.
func (m *Machine) remember(c record.Call, now Time) {
	r, room := &m.record, m.cfg.RecordSize/4
	if n := len(r.Calls); n > 0 && r.Calls[n-1].ID == c.ID { // its method saved
		m.callsSize -= r.Calls[n-1].Size()
		r.Calls = r.Calls[:n-1]
	}
	if c.At = now; c.Size() > room/2 {
		dropResult(&c)
	}
	r.Calls, m.callsSize = append(r.Calls, c), m.callsSize+c.Size()
	for i := 0; i < len(r.Calls) && m.callsSize > room; i++ {
		m.callsSize -= dropResult(&r.Calls[i])
	}
	for len(r.Calls) > MostCalls || m.callsSize > room {
		m.forgetOldest()
	}
}

func dropResult(c *record.Call) (freed int) {
	before := c.Size()
	*c = record.Call{ID: c.ID, At: c.At, Sum: c.Sum}
	return before - c.Size()
}

func (m *Machine) forgetOldest() {
	r := &m.record
	r.Forgotten, m.callsSize = max(r.Forgotten, r.Calls[0].At), m.callsSize-r.Calls[0].Size()
	r.Calls[0], r.Calls = record.Call{}, r.Calls[1:]
}

// forgetCalls drops those that have expired.
func (m *Machine) forgetCalls(now Time) {
	r, before := &m.record, len(m.record.Calls)
	for len(r.Calls) > 0 && r.Calls[0].At.Add(CallsLast) <= now {
		m.forgetOldest()
	}
	if len(r.Calls) < before {
		r.Calls = slices.Clone(r.Calls)
		m.untidy(now)
	}
}
