package rankctx

import (
	"context"
	"reflect"
	"runtime/pprof"
	"time"
	"unsafe"
)

// This file makes a seat's profiler labels once, so that putting them on a goroutine does not allocate.

// The names under which a seat shows in profiles.
const (
	groupLabel = "group"
	rankLabel  = "rank"
)

// The key under which runtime/pprof keeps labels in a context, and the type that they have there.
var labelKey, labelType = discoverLabels()

func discoverLabels() (key any, typ reflect.Type) {
	spy := &keySpy{Context: context.Background()}
	ctx := pprof.WithLabels(spy, pprof.Labels())
	return spy.key, reflect.TypeOf(ctx.Value(spy.key)).Elem()
}

type keySpy struct {
	context.Context
	key any
}

func (c *keySpy) Value(key any) any {
	c.key = key
	return nil
}

func newLabels(group, rank string) unsafe.Pointer {
	ctx := pprof.WithLabels(context.Background(), pprof.Labels(groupLabel, group, rankLabel, rank))
	return reflect.ValueOf(ctx.Value(labelKey)).UnsafePointer()
}

func typedLabels(labels unsafe.Pointer) any { return reflect.NewAt(labelType, labels).Interface() }

func setLabels(labels unsafe.Pointer) { pprof.SetGoroutineLabels(carrier{labels}) }

// A carrier hands labels to runtime/pprof, which takes them only from a context.
// It is a single pointer, so that making a context of it does not allocate.
type carrier struct{ labels unsafe.Pointer }

func (carrier) Deadline() (time.Time, bool) { return time.Time{}, false }
func (carrier) Done() <-chan struct{}       { return nil }
func (carrier) Err() error                  { return nil }
func (c carrier) Value(any) any             { return typedLabels(c.labels) }
