package fault_test

import (
	"testing"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// Nodes of different releases rely on these numbers. Add to the lists, and change nothing in them.
func TestNumbersNeverChange(t *testing.T) {
	for want, err := range map[fault.Number]error{
		1: natsbus.ErrNodeLost, 2: natsbus.ErrEvicted, 3: natsbus.ErrTooLarge,
		4: natsbus.ErrNoJetStream, 5: natsbus.ErrConflict, 6: natsbus.ErrClosed,

		100: topology.ErrFinished, 101: topology.ErrRevoked, 102: topology.ErrFreed,
		103: topology.ErrStalled, 104: topology.ErrType, 105: topology.ErrMismatch,
		107: window.ErrRange, 108: window.ErrClosed,

		200: actor.ErrOutcomeUnknown, 201: actor.ErrAskCycle, 202: actor.ErrStopped,
		203: actor.ErrFull, 204: actor.ErrNoPool, 205: actor.ErrNotMethod,
	} {
		if got := fault.NumberOf(err); got != want {
			t.Errorf("%q has the number %d, and had %d", err, got, want)
		}
	}
	// The errors of these are not exported.
	for want, got := range map[fault.Number]fault.Number{
		106: fault.Inherited, 206: fault.Moved, 207: fault.NoHosts, 208: fault.BadBody, 209: fault.LeaseExpired,
	} {
		if got != want {
			t.Errorf("number %d has become %d", want, got)
		}
	}
}
