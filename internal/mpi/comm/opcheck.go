package comm

import (
	"fmt"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// An opUse is a rank's use of an Op that has a name. The zero value stands for none.
type opUse struct {
	name string
	rank int
	line string
}

// An opCheck is the part of a verdict that compares Ops. It is apart from the rest, since an Op
// without a name agrees with two that differ.
type opCheck struct {
	first   opUse // the lowest rank
	dissent opUse // the lowest with another Op
}

func (k *opCheck) add(u opUse) {
	if u.name != "" && (k.first.name == "" || u.rank < k.first.rank) {
		if k.first, u = u, k.first; k.dissent.name == k.first.name {
			k.dissent = opUse{}
		}
	}
	if u.name != "" && u.name != k.first.name && (k.dissent.name == "" || u.rank < k.dissent.rank) {
		k.dissent = u
	}
}

func (k *opCheck) sound() bool { return k.dissent.name == "" }

func (k *opCheck) err() error {
	if k.sound() {
		return nil
	}
	return fmt.Errorf("%w: rank %d has the Op %s%s, rank %d has %s%s", ErrMismatch,
		k.first.rank, k.first.name, bracketed(k.first.line), k.dissent.rank, k.dissent.name, bracketed(k.dissent.line))
}

func (u *opUse) append(b []byte) []byte {
	if b = wire.AppendString(b, u.name); u.name == "" {
		return b
	}
	return wire.AppendString(wire.AppendInt(b, u.rank), u.line)
}

func readOpUse(r *wire.Reader, likely *opUse) (u opUse) {
	if u.name = readLike(r, likely.name); u.name != "" {
		u.rank, u.line = r.Int(), readLike(r, likely.line)
	}
	return u
}

// InlineKey returns a key for CollectInline. Calls agree if they have the same hash and, unless either
// is 0, the same op.
func InlineKey(hash uint64, op uint8) uint64 { return hash&hashMask | uint64(op)<<hashBits }

const (
	hashBits = 56
	hashMask = 1<<hashBits - 1
)

// keysAgree reports whether two keys that are not equal stand for calls that agree.
func keysAgree(a, b uint64) bool { return (a^b)&hashMask == 0 && min(a, b) <= hashMask }
