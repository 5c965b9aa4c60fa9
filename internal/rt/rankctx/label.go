package rankctx

import (
	"context"
	"reflect"
	"runtime/pprof"
	"time"
	"unsafe"
)

// This file holds all that troupe assumes about the runtime beyond the Go 1 promise: that the
// function below exists, and returns the pointer that runtime/pprof last took from a context.
// The runtime's source says that it stays (go.dev/issue/67401). Nothing here depends on what the
// pointer points to: only runtime/pprof looks inside. TestRuntimeCanary checks each assumption.

//go:linkname goroutineLabels runtime/pprof.runtime_getProfLabel
func goroutineLabels() unsafe.Pointer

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

// rankText returns the address of the rank label's text, which runtime/pprof does not copy when it
// derives one set of labels from another.
func rankText(labels unsafe.Pointer) *byte {
	text, _ := pprof.Label(carrier{labels}, rankLabel)
	return unsafe.StringData(text)
}

// A carrier hands labels to runtime/pprof, which takes them only from a context.
// It is a single pointer, so that making a context of it does not allocate.
type carrier struct{ labels unsafe.Pointer }

func (carrier) Deadline() (time.Time, bool) { return time.Time{}, false }
func (carrier) Done() <-chan struct{}       { return nil }
func (carrier) Err() error                  { return nil }
func (c carrier) Value(any) any             { return typedLabels(c.labels) }
