package agree

import (
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/troupe/troupe/internal/fault"
	"github.com/troupe/troupe/internal/wire"
)

// A motion is a chair's way through the arbiter, one query at a time.
type motion struct {
	step     step
	decision *Decision // as proposed, and from confirming on as decided
	claim    *Claim
}

type step int

const (
	entering   step = iota // the proposal's evictions, in the register
	deciding               // the call's key
	confirming             // that the key was the first, and not made anew after the others removed it
	fencing                // off those that were lost before they had the decision
	forgetting             // the key
)

// move sums up the ballots and starts to propose the sum.
func (a *Agreement) move() {
	d := new(Decision)
	for i := range a.processes {
		switch p := &a.processes[i]; {
		case p.retired:
			d.Retired = append(d.Retired, i)
		case p.lost:
			d.Evicted = append(d.Evicted, i)
		default:
			d.add(p.ballot)
		}
	}
	// A process that seems to have retired may have finished the job after evicting this one.
	a.motion = &motion{decision: d, claim: a.claim(d.Evicted, d.Retired)}
	if len(d.Evicted)+len(d.Retired) > 0 {
		a.ask(entering)
	} else {
		a.ask(deciding)
	}
}

// tidy ends the call once all know the decision. The key can go if those who do not know it are
// evicted from the call, since they could otherwise decide it anew.
func (a *Agreement) tidy() {
	if a.motion != nil || !a.all(func(p *process) bool { return p.knows }) {
		return
	}
	var unaware, retired []int
	for i, p := range a.processes {
		if p.retired {
			retired = append(retired, i)
		} else if !p.knows {
			unaware = append(unaware, i)
		}
	}
	a.motion = &motion{claim: a.claim(unaware, retired)}
	if slices.ContainsFunc(unaware, func(p int) bool { return !slices.Contains(a.decision.Evicted, p) }) {
		a.ask(fencing)
	} else {
		a.ask(forgetting)
	}
}

func (a *Agreement) claim(victims, retired []int) *Claim {
	call := fnv.New64a()
	call.Write([]byte(a.Key))
	c := &Claim{call: call.Sum64(), self: a.Processes[a.Self].ID, since: a.since}
	for i, p := range a.Processes {
		switch {
		case slices.Contains(victims, i):
			c.victims, c.without = c.victims.with(p.ID), append(c.without, p)
		case slices.Contains(retired, i):
			c.without = append(c.without, p)
		case len(victims) > 0:
			c.runs = c.runs.with(p.Run)
		}
	}
	return c
}

func (a *Agreement) ask(next step) {
	m, q := a.motion, &Query{Key: RegisterKey, Tidying: next >= fencing}
	switch m.step = next; next {
	case entering, fencing:
		q.Verb, q.Claim = Enter, m.claim
	case deciding:
		q.Verb, q.Key, q.Value = Decide, a.Key, m.decision.append(nil)
	case confirming:
		q.Verb = Load
	case forgetting:
		q.Verb, q.Key = Forget, a.Key
	}
	a.output.Query = q
}

// Answer takes the result of the latest Query: what its key then holds, or nil.
func (a *Agreement) Answer(value []byte) {
	switch m := a.motion; {
	case a.done, m == nil: // another process has told the decision meanwhile
	case m.step == deciding:
		a.readKey(value)
	case m.step == forgetting:
		a.release()
	default:
		a.readRegister(value)
	}
}

func (a *Agreement) readKey(value []byte) {
	r := wire.Read(value)
	switch a.motion.decision = a.readDecision(&r); {
	case r.Err() != nil:
		a.garbled(a.Key)
	case len(a.processes) == 1:
		a.announce()
	default:
		a.ask(confirming)
	}
}

func (a *Agreement) readRegister(value []byte) {
	reg, err := readRegister(value)
	if err != nil {
		a.garbled(RegisterKey)
		return
	}
	switch step, verdict := a.motion.step, a.motion.claim.judge(reg); {
	case verdict == upheld && step == confirming:
		a.announce()
	case verdict == upheld:
		a.ask(step + 1)
	case step == fencing: // the key stays for the other side
		a.release()
	default:
		a.moot = verdict == moot
		a.Withdraw()
	}
}

func (a *Agreement) announce() {
	if d := a.motion.decision; a.learn(d, a.Self) {
		a.processes[a.Self].knows = true
		a.broadcast(d.append(a.header(kindDecision)))
	}
}

func (a *Agreement) garbled(key string) {
	a.Fail(fmt.Errorf("the arbiter's key %q holds what no node of this release wrote", key))
}

// Fail reports that the latest Query failed, and may or may not have taken effect.
func (a *Agreement) Fail(err error) {
	switch {
	case a.done, a.motion == nil:
	case a.decision != nil: // a key that stays does no harm
		a.release()
	default:
		a.motion, a.stuck, a.output.Trouble = nil, true, err
		a.broadcast(fault.Append(a.header(kindTrouble), err))
	}
}
