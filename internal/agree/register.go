package agree

import (
	"bytes"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/wire"
)

// RegisterKey is the arbiter's key of the register.
const RegisterKey = "evictions"

// The register drops an eviction once it is both older than keepFor and beyond the latest keepBytes,
// which are about a thousand.
const (
	keepFor   = time.Hour
	keepBytes = 32 << 10
)

const registerFormat = 1

// A register is the latest evictions of a namespace, in the order in which they were entered.
// Its times are seconds of the writers' clocks. They say only what may be missing, never who came first.
type register struct {
	horizon   int // of the latest eviction that was dropped, or 0
	evictions []eviction
}

// An eviction says that the processes of some runs go on without the victims.
type eviction struct {
	time    int
	call    uint64
	victims ids
	runs    ids
}

// An ids is a list of identifiers in stored form, so that reading the register copies nothing.
type ids []byte

func (s ids) has(id uint64) bool {
	for r := wire.Read(s); r.Len() > 0; {
		if r.ID() == id {
			return true
		}
	}
	return false
}

func (s ids) with(id uint64) ids {
	if s.has(id) {
		return s
	}
	return wire.AppendID(s, id)
}

func readRegister(value []byte) (reg register, err error) {
	if value == nil {
		return reg, nil
	}
	r := wire.Read(value)
	if r.Byte() != registerFormat {
		r.Reject()
	}
	for reg.horizon = r.Int(); r.Len() > 0; {
		reg.evictions = append(reg.evictions, eviction{r.Int(), r.ID(), r.Take(r.Int()), r.Take(r.Int())})
	}
	return reg, r.Err()
}

func (e eviction) append(value []byte) []byte {
	value = wire.AppendID(wire.AppendInt(value, e.time), e.call)
	value = append(wire.AppendInt(value, len(e.victims)), e.victims...)
	return append(wire.AppendInt(value, len(e.runs)), e.runs...)
}

// add returns the stored form of the register with one more eviction. It has at most limit bytes,
// unless that eviction alone has more.
func (reg register) add(latest eviction, limit int) []byte {
	const header = 1 + 10 // the format, and the horizon at its longest
	all := append(slices.Clip(reg.evictions), latest)
	first, size := len(all)-1, header+len(latest.append(nil))
	for scratch := []byte(nil); first > 0; first-- {
		e := all[first-1]
		scratch = e.append(scratch[:0])
		if size += len(scratch); size > limit || size > keepBytes && latest.time-e.time > int(keepFor.Seconds()) {
			break
		}
	}
	// No time stays in the future, or one wrong clock would put every process in doubt until then.
	horizon := reg.horizon
	for _, e := range all[:first] {
		horizon = max(horizon, e.time)
	}
	value := wire.AppendInt([]byte{registerFormat}, min(horizon, latest.time))
	for _, e := range all[first:] {
		e.time = min(e.time, latest.time)
		value = e.append(value)
	}
	return value
}

// A Claim is what a chair needs of the register: that it is not itself evicted, and that those whom
// it has lost are.
type Claim struct {
	call    uint64
	self    uint64
	since   time.Time // this process was not evicted before
	without []Process // whom it means to go on without
	victims ids       // those of them that may be running
	runs    ids       // of the others
}

type verdict int

const (
	upheld verdict = iota
	barred         // the process is evicted
	moot           // it may be, by an eviction that the register has dropped
)

// judge bars a process that is evicted from this call, or in favour of one that it now wants to do without.
// Any other eviction is no bar: a job that another has evicted lives on, and may rejoin.
func (c *Claim) judge(reg register) verdict {
	for _, e := range reg.evictions {
		rival := func(p Process) bool { return e.runs.has(p.Run) && !e.victims.has(p.ID) }
		if e.victims.has(c.self) && (e.call == c.call || slices.ContainsFunc(c.without, rival)) {
			return barred
		}
	}
	if reg.horizon > 0 && int64(reg.horizon) >= c.since.Unix() {
		return moot
	}
	return upheld
}

// Enter returns what the register is to hold in place of value, in about limit bytes, or nil if it
// is to stay as it is.
func (c *Claim) Enter(value []byte, now time.Time, limit int) []byte {
	reg, err := readRegister(value)
	if err != nil || c.judge(reg) != upheld {
		return nil
	}
	entered := func(e eviction) bool { return e.call == c.call && bytes.Equal(e.victims, c.victims) }
	if len(c.victims) == 0 || slices.ContainsFunc(reg.evictions, entered) {
		return nil
	}
	return reg.add(eviction{int(max(now.Unix(), 1)), c.call, c.victims, c.runs}, limit)
}
