package agree

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/troupe/troupe/internal/fault"
	"github.com/troupe/troupe/internal/wire"
)

// A motion is a chair's proposal on its way through the registers to the call's key. A register is a
// series of keys, each decided once, so all who read it see the evictions in one order.
type motion struct {
	proposal  Decision
	registers []string // those still to pass
	entry     int      // the next of registers[0]
	asked     Query
}

// move sums up the ballots and starts to propose the sum.
func (a *Agreement) move() {
	m := new(motion)
	for i := range a.processes {
		switch p := &a.processes[i]; {
		case p.retired:
			m.proposal.Retired = append(m.proposal.Retired, i)
		case p.lost:
			m.proposal.Evicted = append(m.proposal.Evicted, i)
		default:
			m.proposal.add(p.ballot)
		}
	}
	a.motion = m
	// A process that seems to have retired may have finished the job after evicting this one.
	if len(m.proposal.Evicted)+len(m.proposal.Retired) > 0 {
		m.registers = a.Registers
	}
	a.ask()
}

func (a *Agreement) ask() {
	switch m := a.motion; {
	case len(m.registers) == 0:
		m.asked = Query{Decide, a.Key, m.proposal.append(nil)}
	case len(m.proposal.Evicted) == 0:
		m.asked = Query{Load, m.registers[0] + "/" + strconv.Itoa(m.entry), nil}
	default:
		m.asked = Query{Decide, m.registers[0] + "/" + strconv.Itoa(m.entry), a.entry(&m.proposal)}
	}
	a.output.Query = new(a.motion.asked)
}

// entry returns a register's record of a proposal: each process, and whether it is evicted.
func (a *Agreement) entry(d *Decision) (value []byte) {
	for p, id := range a.IDs {
		if !slices.Contains(d.Retired, p) {
			value = wire.AppendBool(wire.AppendID(value, id), slices.Contains(d.Evicted, p))
		}
	}
	return value
}

// Answer takes the result of the latest Query: the value of its key, or nil if it has none.
func (a *Agreement) Answer(value []byte) {
	switch m := a.motion; {
	case a.done:
	case a.forgetting:
		a.release()
	case m == nil: // another process has told the decision meanwhile
	case len(m.registers) > 0:
		a.readEntry(value)
	default:
		r := wire.Read(value)
		d := a.readDecision(&r)
		if r.Err() != nil {
			a.garbled()
		} else if a.learn(d, a.Self) {
			a.processes[a.Self].knows = true
			a.broadcast(d.append(a.header(kindDecision)))
		}
	}
}

// readEntry gives up if this process was evicted in favour of one that it now wants to do without.
// An entry that only evicted it is no bar: a job that another has evicted lives on, and may rejoin.
func (a *Agreement) readEntry(value []byte) {
	m := a.motion
	if bytes.Equal(value, m.asked.Value) { // the register ends here
		m.registers, m.entry = m.registers[1:], 0
		a.ask()
		return
	}
	r, stays := wire.Read(value), map[uint64]bool{}
	for r.Len() > 0 {
		id := r.ID()
		stays[id] = !r.Bool()
	}
	in, listed := stays[a.IDs[a.Self]]
	rival := func(p int) bool { return stays[a.IDs[p]] }
	switch {
	case r.Err() != nil:
		a.garbled()
	case listed && !in && (slices.ContainsFunc(m.proposal.Evicted, rival) || slices.ContainsFunc(m.proposal.Retired, rival)):
		a.Withdraw()
	default:
		m.entry++
		a.ask()
	}
}

func (a *Agreement) garbled() {
	a.Fail(fmt.Errorf("the arbiter's key %q holds what no node wrote", a.motion.asked.Key))
}

// Fail reports that the latest Query failed, and may or may not have taken effect.
func (a *Agreement) Fail(err error) {
	switch {
	case a.done:
	case a.forgetting: // a key that stays does no harm
		a.release()
	case a.motion != nil:
		a.motion, a.stuck, a.output.Trouble = nil, true, err
		a.broadcast(fault.Append(a.header(kindTrouble), err))
	}
}
