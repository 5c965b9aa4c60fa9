package gateway

import (
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/troupe/troupe/internal/actors/flow"
	"github.com/troupe/troupe/internal/actors/shard"
)

type numbered int

func (numbered) Start(Request, func(shard.Response)) (func(), error) { return nil, nil }

func TestStuckActorsLeaveRoomForIdleOnes(t *testing.T) {
	for seed, largest := range []int{10, 20_000, 1 << 20} {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		var ls loads
		taken := map[Target][]int{}
		add := func(to Target) error {
			bytes := random.IntN(largest)
			err := ls.add(to, bytes)
			if err == nil {
				taken[to] = append(taken[to], bytes)
			} else if !errors.Is(err, flow.ErrFull) {
				t.Fatal(err)
			}
			if own := ls.byTarget[to]; own.calls > actorLimit.calls || own.bytes > actorLimit.bytes ||
				ls.total.calls > hostLimit.calls || ls.total.bytes > hostLimit.bytes {
				t.Fatalf("seed %d: an actor has %v, and the host %v", seed, own, ls.total)
			}
			return err
		}
		const stuck = 20
		for actor := range numbered(stuck) {
			for add(actor) == nil {
				continue
			}
		}
		idle := numbered(stuck)
		for add(idle) == nil {
			idle++
		}
		if idle < stuck+100 {
			t.Errorf("seed %d: only %d idle actors got a call", seed, idle-stuck)
		}
		for to, sizes := range taken {
			for _, bytes := range sizes {
				ls.remove(to, bytes)
			}
		}
		if ls.total != (load{}) || len(ls.byTarget) > 0 {
			t.Errorf("seed %d: %v is left, of %d actors", seed, ls.total, len(ls.byTarget))
		}
	}
}
