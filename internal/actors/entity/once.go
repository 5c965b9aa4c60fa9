package entity

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/troupe/troupe/internal/actors/durable"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/encoding/wire"
)

// ErrNoResult is the error of a repeated call that the actor cannot give the result of.
var ErrNoResult = errors.New("a call with that id may have run, and the actor has no reply of it")

// A Result is what a call's method returned.
type Result struct {
	Reply reflect.Value // not valid if the method has none
	Err   error

	// CutShort says that Err is only the end of one attempt's context, and so no answer to a repeat.
	CutShort bool
}

// Recall looks a call's id up, at the start of its turn. If it is new, the turn records it, and finish is
// to be given the result unless that is deferred. Otherwise there is the first call's, or an error. The
// reply type is nil if the method has none, and began is zero unless troupe is repeating the call.
func (e *Entity) Recall(id string, began time.Time, method string, message reflect.Value, reply reflect.Type) (first Result, finish func(Result), err error) {
	data, err := codec.AppendSparse(wire.AppendString(nil, method), message)
	if err != nil {
		return first, nil, err
	}
	sum := sha256.Sum256(data)
	call := record.Call{ID: durable.CallID(id), Sum: binary.BigEndian.Uint64(sum[:])}

	var age time.Duration
	if !began.IsZero() {
		age = max(time.Since(began), 1)
	}
	e.mu.Lock()
	known, err := e.machine.Recall(call.ID, call.Sum, age)
	if known != nil {
		call = *known
	} else if err == nil {
		e.change.Call = new(call)
	}
	e.mu.Unlock()
	switch {
	case errors.Is(err, durable.ErrForgotten):
		return first, nil, fmt.Errorf("%w: %w", ErrNoResult, err)
	case err != nil:
		return first, nil, fmt.Errorf("id %.80q: %w", id, err)
	case known == nil:
		return first, func(r Result) { e.finishCall(call, r) }, nil
	case !call.Done:
		return first, nil, fmt.Errorf("%w: the method saved, deferred or was cut short, or its reply was too large to keep", ErrNoResult)
	}
	if reply != nil && call.Reply != nil {
		first.Reply = reflect.New(reply).Elem()
		if err := codec.UnmarshalStored(call.Reply, first.Reply); err != nil {
			return Result{}, nil, fmt.Errorf("%w: %w", ErrNoResult, err)
		}
	}
	if call.Error != nil {
		first.Err = loadError(call.Error)
	}
	return first, nil, nil
}

func (e *Entity) finishCall(call record.Call, r Result) {
	if r.CutShort {
		_ = e.amend(func(*durable.Change) { e.cutShort = true }) // it is called in a turn
		return
	}
	var err error
	if r.Reply.IsValid() {
		call.Reply, err = codec.AppendStored(nil, r.Reply, int64(e.host.cfg.RecordSize))
	}
	if call.Done = err == nil; call.Done && r.Err != nil {
		call.Error = storeError(r.Err)
	}
	_ = e.amend(func(c *durable.Change) { c.Call = &call }) // it is called in a turn
}

// storeError leaves out a value that cannot be encoded, as a message would.
func storeError(err error) *record.Error {
	parts := fault.Split(err)
	stored := &record.Error{Text: parts.Text, Is: parts.Marks}
	for _, v := range parts.Values {
		if data, err := codec.AppendStored(nil, reflect.ValueOf(v.Err), codec.NoLimit); err == nil {
			stored.As = append(stored.As, record.ErrorValue{Name: v.Name, Value: data})
		}
	}
	return stored
}

// loadError leaves out a value whose type this release lacks, or has changed too much.
func loadError(stored *record.Error) error {
	parts := fault.Parts{Text: stored.Text, Marks: stored.Is}
	for _, v := range stored.As {
		if typ := fault.TypeOf(v.Name); typ != nil {
			if value := reflect.New(typ).Elem(); codec.UnmarshalStored(v.Value, value) == nil {
				parts.Values = append(parts.Values, fault.Value{Name: v.Name, Err: value.Interface().(error)})
			}
		}
	}
	return parts.Join()
}
