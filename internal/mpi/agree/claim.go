package agree

import (
	"bytes"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"time"
)

// A Claim is what a coordinator needs of the register: that it is not itself evicted, and that those whom
// it has lost are.
type Claim struct {
	call       uint64
	self       uint64
	since, now time.Time // this process was not evicted before since
	without    []Process // whom it means to go on without
	victims    ids       // those of them that may be running
	runs       ids       // of the others
}

var (
	errEvicted   = errors.New("the others have given it up")
	errUncertain = errors.New("the others may have given it up, longer ago than JetStream's list of evictions goes back")
)

func (a *Agreement) claim(victims, retired []int) *Claim {
	call := fnv.New64a()
	call.Write([]byte(a.Key))
	c := &Claim{call: call.Sum64(), self: a.Processes[a.Self].ID, since: a.since, now: a.now}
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

// judge reads the register. It bars a process that is evicted from this call, or in favour of one that
// it now wants to do without. Any other eviction is no bar: a job that another has evicted lives on,
// and may rejoin.
func (c *Claim) judge(value []byte) (register, error) {
	reg, err := readRegister(value)
	for _, e := range reg.evictions {
		rival := func(p Process) bool { return e.runs.has(p.Run) && !e.victims.has(p.ID) }
		if e.victims.has(c.self) && (e.call == c.call || slices.ContainsFunc(c.without, rival)) {
			return reg, errEvicted
		}
	}
	switch horizon := int64(reg.horizon); {
	case horizon == 0 || horizon < c.since.Unix():
	case horizon > c.now.Unix():
		err = fmt.Errorf("the arbiter's key %q has a time of %v, which is in this host's future: set the hosts' clocks, or else delete the key",
			RegisterKey, time.Unix(horizon, 0).UTC())
	default:
		err = errUncertain
	}
	return reg, err
}

// Enter returns what the register is to hold in place of value, or nil if it is to stay as it is.
// Old evictions stay as far as they are within the latest keepBytes.
func (c *Claim) Enter(value []byte, keepBytes int) []byte {
	reg, err := c.judge(value)
	entered := func(e eviction) bool { return e.call == c.call && bytes.Equal(e.victims, c.victims) }
	if err != nil || len(c.victims) == 0 || slices.ContainsFunc(reg.evictions, entered) {
		return nil
	}
	return reg.add(eviction{time: int(max(c.now.Unix(), 1)), call: c.call, victims: c.victims, runs: c.runs}, keepBytes)
}
