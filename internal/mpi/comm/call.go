package comm

import (
	"fmt"
	"strconv"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
)

// A Call is a rank's idea of a collective. All ranks must agree on all of it but Problem.
type Call struct {
	Kind    string      // such as "allreduce"
	Root    int         // 0 if the kind has none
	Type    *codec.Type // nil if it moves no values
	Length  int         // of a slice, or OneValue or AnyLength
	Terms   string      // anything else, in words, such as "dims [2 3]"
	Op      string      // the name of a reduction's Op, or "" if it has none, which agrees with any
	Problem error       // what is wrong with this rank's arguments; it fails the call on every rank
	Planned bool        // the round is not opened, and uses Tell and Hear
}

// Lengths that are not those of a slice.
const (
	OneValue  = -1 // the call is not a Slice form
	AnyLength = -2 // the ranks' slices may differ
)

// agrees compares all but the Ops: see opCheck.
func (a *Call) agrees(b *Call) bool {
	return a.Kind == b.Kind && a.Root == b.Root && a.Length == b.Length && a.Terms == b.Terms &&
		(a.Type == b.Type || a.typeID() == b.typeID())
}

func (a *Call) typeID() uint64 {
	if a.Type == nil {
		return 0
	}
	return a.Type.ID
}

// values describes what the call moves, such as "8 float64".
func (a *Call) values() string {
	switch {
	case a.Type == nil:
		return "no values"
	case a.Length == OneValue:
		return "one " + a.Type.Name
	case a.Length == AnyLength:
		return a.Type.Name
	default:
		return strconv.Itoa(a.Length) + " " + a.Type.Name
	}
}

// A rankCall is one rank's call, and the line that made it.
type rankCall struct {
	Call
	rank int
	line string
}

// A verdict sums up the calls of some ranks. Merging verdicts in any order gives the same one, so
// the error is the same wherever the ranks run.
type verdict struct {
	first   rankCall  // the lowest rank
	dissent *rankCall // the lowest that disagrees with it
	blamed  int       // the lowest rank with a problem
	problem error
	ops     opCheck
}

func (v *verdict) sound() bool { return v.dissent == nil && v.problem == nil && v.ops.sound() }

func (v *verdict) merge(other verdict) {
	v.ops.add(other.ops.first)
	v.ops.add(other.ops.dissent)
	if other.problem != nil && (v.problem == nil || other.blamed < v.blamed) {
		v.blamed, v.problem = other.blamed, other.problem
	}
	if other.first.rank < v.first.rank {
		v.first, other.first, v.dissent, other.dissent = other.first, v.first, other.dissent, v.dissent
	}
	dissent := other.dissent
	if !other.first.agrees(&v.first.Call) {
		dissent = new(other.first)
	}
	if dissent != nil && (v.dissent == nil || dissent.rank < v.dissent.rank) {
		v.dissent = dissent
	}
}

func (v *verdict) err() error {
	mismatch := v.ops.err()
	if v.dissent != nil {
		a, b := contrast(&v.first.Call, &v.dissent.Call)
		mismatch = fmt.Errorf("%w: rank %d %s%s, rank %d %s%s", ErrMismatch,
			v.first.rank, a, bracketed(v.first.line), v.dissent.rank, b, bracketed(v.dissent.line))
	}
	if v.problem == nil {
		return mismatch
	}
	problem := fmt.Errorf("rank %d: %w", v.blamed, v.problem)
	if mismatch != nil {
		return fault.Also(problem, ErrMismatch)
	}
	return problem
}

// contrast words the first difference between two calls.
func contrast(a, b *Call) (string, string) {
	switch {
	case a.Kind != b.Kind:
		return "calls " + a.Kind, "calls " + b.Kind
	case a.Root != b.Root:
		return "has root " + strconv.Itoa(a.Root), "has root " + strconv.Itoa(b.Root)
	case a.typeID() != b.typeID() && a.values() == b.values():
		return "has " + a.values(), "has another type of that name"
	case a.typeID() != b.typeID() || a.Length != b.Length && b.Length == OneValue:
		return "has " + a.values(), "has " + b.values()
	case a.Length != b.Length:
		return "has " + a.values(), "has " + strconv.Itoa(b.Length)
	default:
		return "has " + a.Terms, "has " + b.Terms
	}
}

func (v *verdict) append(b []byte) []byte {
	b = wire.AppendBool(v.first.append(b), v.dissent != nil)
	if v.dissent != nil {
		b = v.dissent.append(b)
	}
	b = v.ops.dissent.append(v.ops.first.append(b))
	return fault.Append(wire.AppendInt(b, v.blamed), v.problem)
}

// readVerdict reads a verdict. What equals own, as nearly all does, it takes from there.
func readVerdict(r *wire.Reader, own *verdict) verdict {
	v := verdict{first: readRankCall(r, &own.first)}
	if r.Bool() {
		v.dissent = new(readRankCall(r, &own.first))
	}
	v.ops = opCheck{readOpUse(r, &own.ops.first), readOpUse(r, &own.ops.first)}
	v.blamed, v.problem = r.Int(), fault.Read(r)
	return v
}

func (w *rankCall) append(b []byte) []byte {
	b = wire.AppendSigned(wire.AppendSigned(wire.AppendInt(b, w.rank), w.Root), w.Length)
	b = wire.AppendString(wire.AppendString(wire.AppendString(b, w.Kind), w.Terms), w.line)
	if b = wire.AppendBool(b, w.Type != nil); w.Type != nil {
		b = wire.AppendString(wire.AppendID(b, w.Type.ID), w.Type.Name)
	}
	return b
}

func readRankCall(r *wire.Reader, own *rankCall) rankCall {
	w := rankCall{rank: r.Int(), Call: Call{Root: r.Signed(), Length: r.Signed()}}
	w.Kind, w.Terms, w.line = readLike(r, own.Kind), readLike(r, own.Terms), readLike(r, own.line)
	if r.Bool() {
		id, name := r.ID(), r.Take(r.Int())
		if w.Type = own.Type; w.Type == nil || w.Type.ID != id || w.Type.Name != string(name) {
			w.Type = &codec.Type{ID: id, Name: string(name)}
		}
	}
	return w
}

func readLike(r *wire.Reader, likely string) string {
	if text := r.Take(r.Int()); string(text) != likely {
		return string(text)
	}
	return likely
}
