package park

import "runtime"

// GiveWay lets the ranks that share the caller's core run once, if ranks outnumber the cores. In a
// tight loop of collectives they all arrive meanwhile, and a yield costs half as much as parking.
func (w *Waiter) GiveWay() {
	if !w.CanSpin(0) {
		runtime.Gosched()
	}
}

// Queued notes that the rank has left data for another goroutine to send. In a process of one core
// that goroutine cannot run while the rank does.
func (w *Waiter) Queued() {
	if w.cores.Count() == 1 {
		w.unsent.Store(true)
	}
}

// LetSend yields if what was Queued may still be there. It would otherwise stay until the rank is
// preempted, and other processes would stand idle while this one computes.
func (w *Waiter) LetSend() {
	if w.unsent.Load() {
		w.unsent.Store(false)
		runtime.Gosched()
	}
}
