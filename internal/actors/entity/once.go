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
}

// Recall looks a call's id up, at the start of its turn. If it is new, the turn records it, and finish is
// to be given the result unless that is deferred. Otherwise there is the first call's, or an error. The
// reply type is nil if the method has none, and age is as in [durable.Machine.Recall].
func (e *Entity) Recall(id string, age time.Duration, method string, message reflect.Value, reply reflect.Type) (first Result, finish func(Result), err error) {
	data, err := codec.AppendStored(wire.AppendString(nil, method), message, codec.NoLimit)
	if err != nil {
		return first, nil, err
	}
	sum := sha256.Sum256(data)
	call := record.Call{ID: durable.CallID(id), Sum: binary.BigEndian.Uint64(sum[:])}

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
		return first, nil, fmt.Errorf("%w: the method saved or deferred, or its reply was too large to keep", ErrNoResult)
	}
	if reply != nil && call.Reply != nil {
		first.Reply = reflect.New(reply).Elem()
		if err := codec.UnmarshalStored(call.Reply, first.Reply); err != nil {
			return Result{}, nil, fmt.Errorf("%w: %w", ErrNoResult, err)
		}
	}
	if call.Chain != nil {
		in := wire.Read(call.Chain)
		if first.Err = fault.Read(&in); in.Err() != nil || first.Err == nil {
			first.Err = fault.Text(call.Error)
		}
	}
	return first, nil, nil
}

func (e *Entity) finishCall(call record.Call, r Result) {
	var err error
	if r.Reply.IsValid() {
		call.Reply, err = codec.AppendStored(nil, r.Reply, int64(e.host.cfg.RecordSize))
	}
	if call.Done = err == nil; call.Done && r.Err != nil {
		call.Error, call.Chain = fmt.Sprint(r.Err), fault.Append(nil, r.Err)
	}
	_ = e.amend(func(c *durable.Change) { c.Call = &call }) // it is called in a turn
}
