package topology_test

import (
	"testing"

	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/topology"
)

// The public constants are written out, so that the documentation shows their values.
func TestConstantsAreThoseOfTheInsides(t *testing.T) {
	public := [...]int{topology.MaxTag, topology.AnyTag, topology.AnySource, topology.NoRank, topology.NoColor}
	if inner := [...]int{comm.MaxTag, comm.AnyTag, comm.AnySource, comm.NoRank, comm.NoColor}; public != inner {
		t.Errorf("topology has %v, and comm %v", public, inner)
	}
}
