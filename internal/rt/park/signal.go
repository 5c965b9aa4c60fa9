package park

import "sync/atomic"

// A Signal tells one goroutine to look again. Signals that are not yet taken count as one.
// The zero value is ready to use.
type Signal struct {
	state atomic.Pointer[Parker] // nil, fired, or that of the goroutine that waits
}

var fired = new(Parker)

// Fire wakes the goroutine that waits, now or when it comes.
func (s *Signal) Fire() {
	if p := s.state.Swap(fired); p != nil && p != fired {
		p.wake()
	}
}

// Take reports whether the signal has fired, and resets it. Only the goroutine that waits may call it.
func (s *Signal) Take() bool {
	if s.state.Load() != fired {
		return false
	}
	s.state.Store(nil)
	return true
}
