// Package park is how troupe's goroutines wait. It owns the [Signal] that ends a wait, the [Waiter]
// that knows which goroutines of a rank are parked, and the policy for spinning and yielding.
//
// Parking a goroutine and waking its thread takes microseconds, so a wait first tries something
// cheaper. What it tries depends on who will end it:
//
//   - A goroutine on another core: it spins, if every busy rank has a core ([Waiter.Spin]).
//   - A goroutine on the same core: it yields once ([Waiter.GiveWay], [Pace]).
//   - A connection that it can read itself: it polls that, if every busy rank has a core ([Waiter.Poll]).
//   - The network otherwise, in a process of one core: it keeps the scheduler polling ([Waiter.Park]).
//
// Whatever can waste time is paid for from a budget, which success refills and failure drains. While
// the budget is overdrawn, waits park at once. So on a busy machine troupe soon leaves the cores to others.
//
// The package imports nothing of troupe's.
package park
