package actor_test

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/troupe/troupe/actor"
)

func TestNoHostJoinsTheFirstReleaseButOneSucceedsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, 2, impatient)
		before := f.survey(f.join(1))
		bus := f.cluster.System(0).Bus()
		record, revision, err := bus.Load(f.ctx, "pool/tenants")
		f.ok(err)
		record[0] = 1 // its format, which is all that tells its record from a later one
		revision, err = bus.CompareAndSwap(f.ctx, "pool/tenants", revision, record)
		f.ok(err)

		_, err = actor.SpawnPool(f.ctx, f.cluster.System(0), f.size, f.create, actor.Name("tenants"))
		if err == nil || !strings.Contains(err.Error(), "hosted by node1, whose release") {
			t.Errorf("got %v", err)
		}
		if _, now, err := bus.Load(f.ctx, "pool/tenants"); err != nil || now != revision {
			t.Errorf("the record went from revision %d to %d, %v", revision, now, err)
		}

		f.cluster.Crash(1)
		if after := f.survey(f.join(0)); after[0].Epoch <= before[0].Epoch {
			t.Errorf("%+v became %+v", before, after)
		}
	})
}
