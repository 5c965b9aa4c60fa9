package agree

import (
	"errors"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// RegisterKey is the arbiter's key of the register.
const RegisterKey = "evictions"

// The register drops an eviction once it is both older than keepFor and beyond the latest KeepBytes,
// which are about a thousand.
const (
	keepFor   = time.Hour
	KeepBytes = 32 << 10
)

const registerFormat = 1

var errGarbledRegister = errors.New(`the arbiter's key "` + RegisterKey + `" holds what no node wrote: delete it once no evicted node can still wake`)

// A register is the latest evictions of a namespace, in the order in which they were entered.
// Its times are seconds of the writers' clocks. They say only what may be missing, never who came first.
//
// It is stored as its format, a header and the evictions, all but the first with their lengths. All jobs
// of a namespace share it, so a later release must add to the ends of those, which this one carries along.
type register struct {
	horizon   int    // of the latest eviction that was dropped, or 0
	more      []byte // the rest of the header
	evictions []eviction
}

// An eviction says that the processes of some runs go on without the victims.
type eviction struct {
	time    int
	call    uint64
	victims ids
	runs    ids
	more    []byte
}

// An ids is a list of identifiers in stored form, so that reading the register copies nothing.
type ids []byte

const idSize = 8

func (s ids) has(id uint64) bool {
	for r := wire.Read(s); r.Len() >= idSize; {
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

func appendSized(value, part []byte) []byte { return append(wire.AppendInt(value, len(part)), part...) }

func readSized(r *wire.Reader) []byte { return r.Take(r.Int()) }

func readRegister(value []byte) (reg register, err error) {
	if value == nil {
		return reg, nil
	}
	r := wire.Read(value)
	format, part := r.Byte(), wire.Read(readSized(&r))
	reg.horizon, reg.more = part.Int(), part.Rest()
	for part.Err() == nil && r.Len() > 0 {
		part = wire.Read(readSized(&r))
		reg.evictions = append(reg.evictions, eviction{part.Int(), part.ID(), readSized(&part), readSized(&part), part.Rest()})
	}
	if format != registerFormat || r.Err() != nil || part.Err() != nil {
		return register{}, errGarbledRegister
	}
	return reg, nil
}

func (e eviction) append(value []byte) []byte {
	value = wire.AppendID(wire.AppendInt(value, e.time), e.call)
	return append(appendSized(appendSized(value, e.victims), e.runs), e.more...)
}

// add returns the stored form of the register with one more eviction, and without those that are old
// and beyond the latest keepBytes.
func (reg register) add(latest eviction, keepBytes int) []byte {
	all := append(slices.Clip(reg.evictions), latest)
	old := func(e eviction) bool { return latest.time-e.time > int(keepFor.Seconds()) }
	var part []byte
	first := len(all)
	for size := 0; first > 0; first-- {
		part = all[first-1].append(part[:0])
		if size += 1 + len(part); size > keepBytes && old(all[first-1]) {
			break
		}
	}
	for _, e := range all[:first] {
		if old(e) { // else its clock was ahead, since it came before an old one
			reg.horizon = max(reg.horizon, e.time)
		}
	}
	value := appendSized([]byte{registerFormat}, append(wire.AppendInt(nil, reg.horizon), reg.more...))
	for _, e := range all[first:] {
		part = e.append(part[:0])
		value = appendSized(value, part)
	}
	return value
}
