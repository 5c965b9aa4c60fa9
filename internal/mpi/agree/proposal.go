package agree

import (
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
)

// A proposal is a coordinator's way through the arbiter, one query at a time.
type proposal struct {
	step     step
	decision *Decision // as proposed, and from confirming on as decided
	claim    *Claim
}

type step int

const (
	entering   step = iota // the register gets the proposal's evictions
	deciding               // the call's key gets the proposal, unless it has one
	confirming             // the register shows that the key was not made anew after others removed it
	fencing                // the register gets those that were lost before they had the decision
	forgetting             // the key is removed
)

// propose sums up the ballots and starts to propose the sum.
func (a *Agreement) propose() {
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
	a.proposal = &proposal{decision: d, claim: a.claim(d.Evicted, d.Retired)}
	if len(d.Evicted)+len(d.Retired) > 0 {
		a.ask(entering)
	} else {
		a.ask(deciding)
	}
}

// tidy ends the call once all know the decision. The key can go if those who do not know it are
// evicted from the call, since they could otherwise decide it anew.
func (a *Agreement) tidy() {
	if a.proposal != nil || !a.all(func(p *process) bool { return p.knows }) {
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
	a.proposal = &proposal{claim: a.claim(unaware, retired)}
	if slices.ContainsFunc(unaware, func(p int) bool { return !slices.Contains(a.decision.Evicted, p) }) {
		a.ask(fencing)
	} else {
		a.ask(forgetting)
	}
}

func (a *Agreement) ask(next step) {
	m, q := a.proposal, &Query{Key: RegisterKey, Tidying: next >= fencing}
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
	switch m := a.proposal; {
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
	switch a.proposal.decision = a.readDecision(&r); {
	case r.Err() != nil:
		a.Fail(fmt.Errorf("the arbiter's key %q holds what no node wrote", a.Key))
	case len(a.processes) == 1:
		a.announce()
	default:
		a.ask(confirming)
	}
}

func (a *Agreement) readRegister(value []byte) {
	m := a.proposal
	switch _, err := m.claim.judge(value); {
	case err == nil && m.step == confirming:
		a.announce()
	case err == nil:
		a.ask(m.step + 1)
	case m.step == fencing: // the key stays for the other side
		a.release()
	case errors.Is(err, errUncertain) && len(m.claim.without) == 0:
		// It has lost nobody. If that stays so for a while, it was not evicted.
		a.Fail(errors.New("the node that decides has been paused for longer than JetStream's list of evictions goes back: call again in some minutes"))
	case errors.Is(err, errUncertain), errors.Is(err, errEvicted):
		a.withdraw(err)
	default:
		a.Fail(err)
	}
}

func (a *Agreement) announce() {
	if d := a.proposal.decision; a.learn(d, a.Self) {
		a.processes[a.Self].knows = true
		a.broadcast(d.append(a.header(kindDecision)))
	}
}

// Fail reports that the latest Query failed, and may or may not have taken effect.
func (a *Agreement) Fail(err error) {
	switch {
	case a.done, a.proposal == nil:
	case a.decision != nil: // a key that stays does no harm
		a.release()
	default:
		a.proposal, a.stuck, a.output.Trouble = nil, true, err
		a.broadcast(fault.Append(a.header(kindTrouble), err))
	}
}
