package actor

import (
	"sync/atomic"
	"time"
	"unsafe"
)

// A tellContext is the context of one told message. It is the incarnation's, but knows when its method has
// returned: from then on a goroutine that kept it may ask the actor without that being a cycle.
//
// So none can be used twice, and yet Tell should not allocate. A tellContext is therefore one byte,
// its index in a block that holds the rest.
type tellContext uint8

// tellContexts is a block of 64 bytes.
type tellContexts struct {
	incarnation *incarnation
	returned    atomic.Int32 // how many of the contexts are over, which is the index of the next
	all         [52]tellContext
}

// enter returns the context for the next told method, after which the worker must call leave.
func (inc *incarnation) enter() *tellContext {
	if inc.tellContexts == nil || int(inc.tellContexts.returned.Load()) == len(inc.tellContexts.all) {
		inc.tellContexts = &tellContexts{incarnation: inc}
	}
	i := inc.tellContexts.returned.Load()
	inc.tellContexts.all[i] = tellContext(i)
	return &inc.tellContexts.all[i]
}

func (inc *incarnation) leave() { inc.tellContexts.returned.Add(1) }

func (told *tellContext) block() *tellContexts {
	return (*tellContexts)(unsafe.Add(unsafe.Pointer(told), -int(*told)-int(unsafe.Offsetof(tellContexts{}.all))))
}

func (told *tellContext) running() bool { return told.block().returned.Load() == int32(*told) }

func (told *tellContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (told *tellContext) Done() <-chan struct{}       { return told.block().incarnation.Done() }
func (told *tellContext) Err() error                  { return told.block().incarnation.Err() }

func (told *tellContext) Value(key any) any {
	if key == (chainKey{}) {
		return told
	}
	return told.block().incarnation.Value(key)
}
