package actor_test

import (
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/natsbus"
)

// arbiter opens the stream behind the arbiter's bucket.
func (f *fleet) arbiter() jetstream.Stream {
	f.Helper()
	bus := f.cluster.System(0).Bus()
	js, err := jetstream.New(bus.Conn())
	f.ok(err)
	stream, err := js.Stream(f.ctx, "KV_"+bus.Bucket())
	f.ok(err)
	return stream
}

func (f *fleet) storedKeys() uint64 { return f.arbiter().CachedInfo().State.Msgs }

// later runs a call in the background.
func later(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func TestRanksOfACrashedHostStartAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 3, 4, impatient)
		f.joinAll(2)
		caller := f.lookUp(2)
		f.ok(actor.TellAll(f.ctx, caller, (*tenant).Note, 1))
		before := f.survey(caller)
		rank := f.rankOn(caller, 0)
		held := later(func() error { return actor.Do(f.ctx, caller.Rank(rank), (*tenant).Hold, 0) })
		<-f.entered
		together := later(func() error { _, err := actor.AskTogether(f.ctx, caller, (*tenant).Sum, 1); return err })
		f.cluster.Crash(0)
		f.fails(<-held, natsbus.ErrNodeLost, "node0", actor.ErrOutcomeUnknown)
		if err := <-together; err != nil {
			f.fails(err, actor.ErrOutcomeUnknown)
		}
		for rank, w := range f.survey(caller) {
			lost := before[rank].Node == "node0"
			if w.Node != "node1" || lost != (len(w.Log) == 0) || lost != (w.Epoch > before[rank].Epoch) {
				t.Errorf("%+v became %+v", before[rank], w)
			}
		}
		sums, err := actor.AskTogether(f.ctx, caller, (*tenant).Sum, 1)
		f.ok(err)
		equal(f.stage, sums, 4, 4, 4, 4)
		equal(f.stage, []int{len(f.entered)}, 0)
	})
}

func TestHostThatWasCutOffStartsNothingMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, 2, impatient)
		pools := f.joinAll(2)
		rank := f.rankOn(pools[0], 1)
		bystander, _ := f.spawnUnder(f.cluster.System(1))
		held := later(func() error { return actor.Do(f.ctx, pools[1].Rank(rank), (*tenant).Hold, 0) })
		<-f.entered
		f.ok(actor.Tell(f.ctx, pools[1].Rank(rank), (*tenant).Note, 7))

		heal := f.cluster.Cut(1)
		natstest.Eventually(t, "the rank to move", func() bool { return pools[0].Rank(rank).Node() == "node0" })
		f.ok(actor.Do(f.ctx, pools[0].Rank(rank), (*tenant).Note, 8))
		f.gate <- struct{}{}
		heal()
		f.fails(pools[1].Wait(f.ctx), natsbus.ErrEvicted)
		f.fails(<-held, natsbus.ErrEvicted, actor.ErrOutcomeUnknown)
		f.fails(actor.Do(f.ctx, pools[1].Rank(rank), (*tenant).Note, 9), natsbus.ErrEvicted)
		equal(f.stage, slices.Concat(f.ranOn(7), f.ranOn(8), f.ranOn(9)), "node0")
		equal(f.stage, []int{f.count(bystander)}, 0)

		f.ok(f.join(1).WaitHosts(f.ctx, 2))
		equal(f.stage, f.survey(pools[1])[rank].Log, 8)
	})
}

// logLines takes the lines of a log.
type logLines func(line string)

func (f logLines) Write(line []byte) (int, error) {
	f(string(line))
	return len(line), nil
}

func TestPoolPausesWithoutTheArbiter(t *testing.T) {
	t.Parallel()
	var pauses atomic.Int32
	f := newFleet(t, 2, 2, impatient, func(cfg *natsbus.Config) {
		cfg.Logger = slog.New(slog.NewTextHandler(logLines(func(line string) {
			if strings.Contains(line, "pool is paused") {
				pauses.Add(1)
			}
		}), nil))
	})
	pools := f.joinAll(2)
	f.ok(actor.TellAll(f.ctx, pools[0], (*tenant).Note, 1))
	before := f.survey(pools[0])

	js, err := jetstream.New(f.cluster.System(0).Bus().Conn())
	f.ok(err)
	working := f.arbiter().CachedInfo().Config
	broken := working
	broken.MaxMsgSize = 1 // so that every write is refused
	_, err = js.UpdateStream(f.ctx, broken)
	f.ok(err)
	natstest.Eventually(t, "both hosts to say that they pause", func() bool { return pauses.Load() >= 2 })
	f.fails(actor.Do(f.briefly(), pools[0].Rank(1), (*tenant).Note, 2), context.DeadlineExceeded, actor.ErrOutcomeUnknown)
	f.fails(errors.New(f.outsider()("tenants.0.Note", "2", "")), "503 pool tenants is paused")
	waiting := later(func() error { return actor.Do(f.ctx, pools[0].Rank(0), (*tenant).Note, 3) })
	equal(f.stage, f.ranOn(2))

	_, err = js.UpdateStream(f.ctx, working)
	f.ok(errors.Join(err, <-waiting))
	for rank, w := range f.survey(pools[1]) {
		if w.Epoch != before[rank].Epoch || w.Log[0] != 1 {
			t.Errorf("%+v became %+v", before[rank], w)
		}
	}
}

func TestNewSizeReplacesAPoolWhoseHostsCrashed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, 2, impatient)
		before := f.survey(f.join(1))
		f.cluster.Crash(1)
		var heard atomic.Bool
		stop, err := f.cluster.System(0).Bus().Subscribe("pool.tenants", func(from natsbus.Node, _ []byte) {
			heard.CompareAndSwap(false, from.Name == "node1")
		})
		f.ok(err)
		defer stop()
		if _, err := actor.LookupPool[*tenant](f.briefly(), f.cluster.System(0), "tenants"); err != nil {
			f.fails(err, actor.ErrNoPool)
		} else { // the stored record is not enough for that, but a beacon that was on its way is
			natstest.Eventually(t, "the beacon that the lookup went by", heard.Load)
		}
		f.size = 5
		if after := f.survey(f.join(0)); len(after) != 5 || after[0].Epoch <= before[0].Epoch {
			t.Errorf("%+v became %+v", before, after)
		}
	})
}

func TestMapOutlivesAHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 3, 4, impatient)
		f.joinAll(2)
		next := 0
		for n, err := range actor.Map(f.ctx, f.lookUp(2), (*tenant).Double, slices.Values(upTo(600))) {
			f.ok(err)
			equal(f.stage, []int{n}, 2*next)
			if next++; next == 20 {
				f.cluster.Crash(1)
			}
		}
		equal(f.stage, []int{next}, 600)
	})
}

func TestMalformedRequestsHarmNoNamedPool(t *testing.T) {
	f := newFleet(t, 2, 3)
	bus := f.cluster.System(1).Bus()
	beacons := make(chan []byte, 1)
	stop, err := bus.Subscribe("pool.tenants", func(_ natsbus.Node, data []byte) {
		if data[7] != 0 && len(beacons) == 0 { // it starts with a host's ID
			beacons <- slices.Clone(data)
		}
	})
	f.ok(err)
	defer stop()
	pool := f.join(0)
	hostID := binary.LittleEndian.Uint64(<-beacons)

	link, rng := bus.Link(f.cluster.System(0).Bus().Self()), rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		// A well-formed header takes random bodies to every kind of request.
		// Its number is 0, so that no real request of this node takes the response for its own.
		frame := append(binary.AppendUvarint([]byte{byte(2 + rng.IntN(20))}, hostID), 0, 0, 0, 0, 0)
		for range rng.IntN(24) {
			frame = append(frame, byte(rng.IntN([]int{2, 4, 256}[rng.IntN(3)])))
		}
		f.ok(link.Post("@actor", frame))
	}
	sums, err := actor.AskTogether(f.ctx, f.lookUp(1), (*tenant).Sum, 1)
	f.ok(errors.Join(err, pool.Stop(f.ctx)))
	equal(f.stage, sums, 3, 3, 3)
}

// A server may deliver a host's last words well after its crash.
func TestLateNewsOfACrashedHostDoesNotKeepItsSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 3, 2, impatient)
		relay := f.cluster.System(2).Bus()
		var beacon atomic.Pointer[[]byte]
		stop, err := relay.Subscribe("pool.tenants", func(from natsbus.Node, data []byte) {
			switch {
			case from.Name == "node1" && data[0]|data[1]|data[2]|data[3] != 0: // as a host
				beacon.Store(new(slices.Clone(data)))
			case from.Name == "node0" && beacon.Load() != nil:
				_ = relay.Announce("pool.tenants", *beacon.Load()) // fails only at the test's end
			}
		})
		f.ok(err)
		defer stop()
		f.join(1)
		f.lookUp(0)
		natstest.Eventually(t, "a beacon", func() bool { return beacon.Load() != nil })
		f.cluster.Crash(1)
		f.size = 5
		equal(f.stage, []int{len(f.survey(f.join(0)))}, 5)
	})
}
