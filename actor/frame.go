package actor

import (
	"sync/atomic"
	"time"
	"unsafe"
)

// A frame is the context of one told message. It is the life's, but knows when its method has
// returned: from then on a goroutine that kept it may ask the actor without that being a cycle.
//
// So no frame can be used twice, and yet Tell should not allocate. A frame is therefore one byte,
// its index in a block that holds the rest.
type frame uint8

// frames is a block of 64 bytes.
type frames struct {
	life     *life
	returned atomic.Int32 // how many of the frames are over, which is the index of the next
	all      [52]frame
}

// enter returns the frame for the next told method, after which the worker must call leave.
func (l *life) enter() *frame {
	if l.frames == nil || int(l.frames.returned.Load()) == len(l.frames.all) {
		l.frames = &frames{life: l}
	}
	i := l.frames.returned.Load()
	l.frames.all[i] = frame(i)
	return &l.frames.all[i]
}

func (l *life) leave() { l.frames.returned.Add(1) }

func (f *frame) block() *frames {
	return (*frames)(unsafe.Add(unsafe.Pointer(f), -int(*f)-int(unsafe.Offsetof(frames{}.all))))
}

func (f *frame) running() bool { return f.block().returned.Load() == int32(*f) }

func (f *frame) Deadline() (time.Time, bool) { return time.Time{}, false }
func (f *frame) Done() <-chan struct{}       { return f.block().life.Done() }
func (f *frame) Err() error                  { return f.block().life.Err() }

func (f *frame) Value(key any) any {
	if key == (frameKey{}) {
		return f
	}
	return f.block().life.Value(key)
}
