package fault

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"iter"
	"os"
	"slices"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// The first byte of an encoded error.
const (
	isNil = iota
	isOther
	isPanic
	isFailed
	isRank
	isCarrying // an isOther, and then errors of registered types
)

const (
	maxDepth = 32   // errors of this package inside one another; deeper ones keep only text and marks
	maxTree  = 4096 // errors visited in one tree, which may be a cycle
)

// implied lists the standard errors that others match through an Is method and not by wrapping,
// as syscall.ENOENT matches fs.ErrNotExist.
var implied = []error{
	context.Canceled, context.DeadlineExceeded, errors.ErrUnsupported,
	fs.ErrExist, fs.ErrNotExist, fs.ErrPermission, os.ErrDeadlineExceeded,
}

// A remote error stands for one from another process.
type remote struct {
	text  string
	marks []uint64 // of every error in the original's tree
	typed []error  // the first error of each of this package's types in that tree

	carried []carried
}

func (e *remote) Error() string   { return e.text }
func (e *remote) Unwrap() []error { return e.typed }

func (e *remote) Is(target error) bool {
	if n := NumberOf(target); n != 0 && slices.Contains(e.marks, uint64(n)) {
		return true
	}
	m, ok := markOfTarget(target)
	return ok && slices.Contains(e.marks, m)
}

// markOfTarget is mark for the target of errors.Is, which may be an empty value whose Error method
// panics: errors.Is itself never calls that method.
func markOfTarget(target error) (m uint64, ok bool) {
	defer func() { _ = recover() }()
	return mark(target), true
}

// mark identifies an error by its text, since addresses mean nothing in another process. An error
// with a [Number] has that as a second mark.
func mark(err error) uint64 {
	h := fnv.New64a()
	h.Write([]byte(err.Error()))
	return h.Sum64()
}

// Append appends err, which may be nil. The error that [Read] makes of it has the same text.
// With errors.Is it matches whatever has the [Number] or the text of an error in err's tree, and
// errors.As finds this package's three types in it, and those given to [Register].
func Append(b []byte, err error) (out []byte) {
	defer func() {
		// The methods of a nil pointer in an error may panic. Package fmt has words for that.
		if recover() != nil {
			out = appendError(b, errors.New(fmt.Sprint(err)), 0)
		}
	}()
	return appendError(b, err, 0)
}

func appendError(b []byte, err error, depth int) []byte {
	switch e := err.(type) { //nolint:errorlint // Only the root of the tree is meant.
	case nil:
		return append(b, isNil)
	case *PanicError:
		b = wire.AppendString(append(b, isPanic), e.Value)
		return wire.AppendString(wire.AppendString(b, e.Stack), e.Line)
	case *FailedError:
		b = wire.AppendInt(append(b, isFailed), len(e.Ranks))
		for _, rank := range e.Ranks {
			b = wire.AppendSigned(b, rank)
		}
		return b
	case *RankError:
		if depth < maxDepth {
			b = wire.AppendString(wire.AppendSigned(append(b, isRank), e.Rank), e.Node)
			return appendError(b, e.Err, depth+1)
		}
	}
	marks, typed := survey(err)
	if depth >= maxDepth {
		typed = nil
	}
	kind, values := byte(isOther), carriedBy(err)
	if len(values) > 0 {
		kind = isCarrying
	}
	b = wire.AppendInt(wire.AppendString(append(b, kind), err.Error()), len(marks))
	for _, m := range marks {
		b = wire.AppendID(b, m)
	}
	b = wire.AppendInt(b, len(typed))
	for _, e := range typed {
		b = appendError(b, e, depth+1)
	}
	if kind == isCarrying {
		b = appendCarried(b, values)
	}
	return b
}

// tree yields an error and all that it wraps, in the order of errors.As.
func tree(root error) iter.Seq[error] {
	return func(yield func(error) bool) {
		pending := []error{root}
		for n := 0; n < maxTree && len(pending) > 0; n++ {
			err := pending[len(pending)-1]
			if pending = pending[:len(pending)-1]; err != nil && !yield(err) {
				return
			}
			switch e := err.(type) { //nolint:errorlint // This is the walk.
			case interface{ Unwrap() error }:
				pending = append(pending, e.Unwrap())
			case interface{ Unwrap() []error }:
				for _, inner := range slices.Backward(e.Unwrap()) {
					pending = append(pending, inner)
				}
			}
		}
	}
}

// survey finds the marks and the typed errors of a tree. The RankError comes last in typed, so that what
// it wraps cannot hide an earlier error of another type.
func survey(root error) (marks []uint64, typed []error) {
	var panicked, failed, ranked error
	keepFirst := func(first *error, err error) {
		if *first == nil {
			*first = err
		}
	}
	for err := range tree(root) {
		switch e := err.(type) { //nolint:errorlint // This is the walk.
		case *PanicError:
			keepFirst(&panicked, e)
		case *FailedError:
			keepFirst(&failed, e)
		case *RankError:
			keepFirst(&ranked, e)
		case *sentinel:
			marks = append(marks, uint64(e.number))
		case *remote:
			marks = append(marks, e.marks...)
		case interface{ Is(error) bool }:
			for _, target := range implied {
				if e.Is(target) {
					marks = append(marks, mark(target))
				}
			}
		}
		marks = append(marks, mark(err))
	}
	slices.Sort(marks)
	typed = slices.DeleteFunc([]error{panicked, failed, ranked}, func(err error) bool { return err == nil })
	return slices.Compact(marks), typed
}

// Read returns the error that [Append] wrote. Whether the bytes were sound is for r.Err to say.
func Read(r *wire.Reader) error { return read(r, 0) }

func read(r *wire.Reader, depth int) error {
	if depth > maxDepth {
		r.Reject()
	}
	switch kind := r.Byte(); kind {
	case isNil:
	case isPanic:
		return &PanicError{Value: r.Text(), Stack: r.Text(), Line: r.Text()}
	case isFailed:
		e := new(FailedError)
		for range r.Count() {
			e.Ranks = append(e.Ranks, r.Signed())
		}
		return e
	case isRank:
		return &RankError{Rank: r.Signed(), Node: r.Text(), Err: read(r, depth+1)}
	case isOther, isCarrying:
		e := &remote{text: r.Text()}
		e.marks = make([]uint64, r.Below(r.Len()/8+1))
		for i := range e.marks {
			e.marks[i] = r.ID()
		}
		for range r.Below(4) {
			if inner := read(r, depth+1); inner != nil {
				e.typed = append(e.typed, inner)
			}
		}
		if kind == isCarrying {
			e.carried = readCarried(r)
		}
		return e
	default:
		r.Reject()
	}
	return nil
}

// Text returns the error of which another process sent only the text.
func Text(text string) error {
	e := &remote{text: text}
	e.marks = []uint64{mark(e)}
	return e
}
