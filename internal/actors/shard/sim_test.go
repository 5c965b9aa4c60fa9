package shard_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/internal/actors/flow"
	"github.com/troupe/troupe/internal/actors/placement"
	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
)

// The simulation runs real clients and members on a fake clock. A seed chooses what happens and how long
// each packet takes. Goroutines that are due at one instant run in the scheduler's order, so a seed
// that has failed may need -count to fail again.

var seeds = flag.Uint64("seeds", uint64(testkit.Size(6, 20)), "how many schedules each simulation runs")

const (
	poolSize  = 5
	deadAfter = 2 * time.Second

	// The keys are a stored format, which other releases read.
	poolName = "tenants"
	tableKey = "pool/tenants"
	leaseKey = "lease/056e22b6f7137dc5/%016x"
)

// A scenario says what goes wrong, beside late packets, lost beacons, creates that fail, and hosts that fail to start.
type scenario struct {
	slowest      time.Duration // delay of a packet
	failures     bool          // crashes, pauses and broken links
	lostOutcomes float64       // the share of the arbiter's requests and answers that are lost
	surelyHeard  bool          // no beacon is lost
}

func simulate(t *testing.T, s scenario, schedule func(*world)) {
	var ran, handovers int
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := &world{
					t: t, scenario: s, random: rand.New(rand.NewPCG(seed, 0)), table: new(placement.Table),
					records: map[string]record{}, links: map[[2]*node]*link{}, toForget: map[string]*node{},
					forgotten: map[string]bool{}, ran: map[message]bool{}, latest: map[[2]uint64]int{},
					assigned: map[uint64]bool{},
				}
				schedule(w)
				for _, n := range w.nodes {
					n.crash()
				}
				time.Sleep(5 * deadAfter) // the bubble fails if a goroutine is left
				ran, handovers = ran+len(w.ran), handovers+w.handovers
			})
		})
	}
	t.Logf("%d messages ran, and %d states were handed over", ran, handovers)
}

// A world is one schedule, and the record against which its invariants are checked.
type world struct {
	t *testing.T
	scenario
	calm          atomic.Bool  // nothing more goes wrong
	outageEnd     atomic.Int64 // until then loads fail, and the arbiter holds up the other requests
	subscriptions sync.Map
	senders       sync.WaitGroup

	randomMu sync.Mutex
	random   *rand.Rand

	mu       sync.Mutex
	nodes    []*node // by ID
	links    map[[2]*node]*link
	records  map[string]record
	revision uint64

	table     *placement.Table         // the latest that was written
	owners    [poolSize]placement.Span // each rank's latest that had an owner
	assigned  map[uint64]bool          // by the rank's ID
	history   [poolSize][]byte         // each rank's state, if nothing was lost
	kept      [poolSize]bool           // the ranks that may lose nothing, despite failures
	latest    map[[2]uint64]int        // the serial that ran last, by sender and rank
	ran       map[message]bool
	sent      []message
	refused   []message        // their senders were told that they did not run
	toForget  map[string]*node // lease keys, and who must remove them
	forgotten map[string]bool
	handovers int
}

func (w *world) intN(n int) int {
	w.randomMu.Lock()
	defer w.randomMu.Unlock()
	return w.random.IntN(n)
}

func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(1+w.intN(int(d/time.Microsecond))) * time.Microsecond
}

func (w *world) fault(share float64) bool {
	return !w.calm.Load() && float64(w.intN(1000)) < share*1000
}

func (w *world) delay() time.Duration {
	if w.fault(0.04) {
		return w.upTo(w.slowest)
	}
	return w.upTo(5 * time.Millisecond)
}

func (w *world) check(ok bool, format string, args ...any) {
	if !ok && !w.t.Failed() {
		w.t.Errorf("at %s: %s", time.Now().Format("04:05.000"), fmt.Sprintf(format, args...))
	}
}

// wrote checks a write to the arbiter. The caller holds the lock.
func (w *world) wrote(by *node, key string, value []byte) {
	if key != tableKey {
		valid, revoked := bytes.Equal(value, []byte{1, 1}), bytes.Equal(value, []byte{1, 0})
		w.check(revoked || valid && key == fmt.Sprintf(leaseKey, by.member.ID()), "%q is no lease, at %s", value, key)
		if valid && w.toForget[key] == nil {
			w.toForget[key] = by
		}
		return
	}
	next, err := placement.Decode(value)
	if err != nil {
		w.check(false, "%v", err)
		return
	}
	for _, h := range w.table.Hosts {
		if _, listed := next.Host(h.ID); !listed {
			w.toForget[fmt.Sprintf(leaseKey, h.ID)] = by
		}
	}
	for rank, was := range w.owners {
		if now := next.At(rank); now.Owner != 0 {
			w.check(now.Epoch > was.Epoch || now.Epoch == was.Epoch && now.Owner == was.Owner,
				"the epoch of rank %d did not rise: %+v, and then %+v", rank, was, now)
			w.owners[rank] = now
		}
	}
	w.table = next
}

func (w *world) spawned(r *rank) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.check(!w.assigned[r.ID], "rank %d is spawned twice in epoch %d", r.Rank, r.Epoch)
	w.assigned[r.ID] = true
	if len(r.State) > 0 {
		w.handovers++
	}
}

// starts checks a message that a rank begins to handle.
func (w *world) starts(r *rank, m message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	span, stream := w.table.At(r.Rank), [2]uint64{m.sender, uint64(r.Rank)}
	w.check(span.Owner == r.node.member.ID() && span.Epoch == r.Epoch, "rank %d acts in epoch %d, but the table has %+v", r.Rank, r.Epoch, span)
	w.check(!w.ran[m], "%+v runs twice", m)
	w.check(m.serial > w.latest[stream], "%+v runs after %d", m, w.latest[stream])
	w.check(bytes.HasSuffix(w.history[r.Rank], r.State), "rank %d has a stale state in epoch %d", r.Rank, r.Epoch)
	w.check(w.failures && !w.kept[r.Rank] || len(r.State) == len(w.history[r.Rank]), "rank %d has lost its state in epoch %d", r.Rank, r.Epoch)
	w.ran[m], w.latest[stream], w.history[r.Rank] = true, m.serial, append(w.history[r.Rank], byte(m.serial))
}

func (w *world) answered(m message, r shard.Response) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.check(r.Err != nil || m.way != asked || w.ran[m], "%+v has a reply, but did not run", m)
	if r.Status == shard.NotRun {
		w.refused = append(w.refused, m)
	}
}

func (w *world) addNode() *node {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := &node{world: w, self: natsbus.Node{Name: fmt.Sprint("node", len(w.nodes)), ID: uint64(len(w.nodes))}}
	var err error
	n.client, err = shard.NewClient(shard.Config{
		Name: poolName, Size: poolSize, Bus: n, Self: n.self, DeadAfter: deadAfter, Log: slog.New(slog.DiscardHandler), LinkTo: n.linkTo,
		DeadLetter: func(_ int, req shard.Request, r shard.Response) { w.answered(req.Header.(message), r) },
	})
	if err != nil {
		w.t.Fatal(err)
	}
	n.member = shard.NewMember(n.client, n, 1, 0)
	n.identity = n.self.Name
	w.nodes = append(w.nodes, n)
	return n
}

func (n *node) join(patience time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	n.member.Identify(n.identity)
	err := n.member.Register()
	if err == nil {
		err = n.member.Start(ctx)
	}
	n.started.Store(err == nil)
	return err
}

func (n *node) pause(d time.Duration) { n.pausedUntil.Store(time.Now().Add(d).UnixNano()) }

func (n *node) crash() {
	n.excused.Store(true)
	n.crashed.Store(true)
	n.cutLinks(true)
	n.client.Close()
}

func (n *node) cutLinks(toItself bool) {
	n.mu.Lock()
	links := maps.Clone(n.links)
	n.mu.Unlock()
	for ends, l := range links {
		if slices.Contains(ends[:], n) && (toItself || ends[0] != ends[1]) {
			l.fail()
		}
	}
}

// send sends messages until the world is calm, and waits until each is answered.
func (n *node) send() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	var asks atomic.Int64
	for serial := 1; !n.calm.Load() && !n.crashed.Load(); serial++ {
		m, route := message{n.self.ID, serial, n.intN(ways)}, n.client.Route(n.intN(poolSize))
		n.mu.Lock()
		n.sent = append(n.sent, m)
		n.mu.Unlock()
		if m.way == asked {
			asks.Add(1)
			route.Send(shard.Request{Kind: shard.Ask, Header: m}, func(r shard.Response) {
				n.answered(m, r)
				asks.Add(-1)
			})
		} else {
			n.answered(m, route.Tell(ctx, shard.Request{Header: m}, flow.Limit{Share: 8, HoldsUp: func() bool { return false }}, false))
		}
		time.Sleep(n.upTo(150 * time.Millisecond))
	}
	err := n.client.Flush(ctx)
	for asks.Load() > 0 && ctx.Err() == nil {
		time.Sleep(time.Second)
	}
	n.check(err == nil && asks.Load() == 0, "%v is left with %d asks, and %v", n.self, asks.Load(), err)
}

func (w *world) hosts() []*node {
	return slices.DeleteFunc(slices.Clone(w.nodes), func(n *node) bool { return !n.hosting() })
}

// step makes one thing happen. Without failures, one host always stays.
func (w *world) step() {
	hosts := w.hosts()
	if len(hosts) == 0 || len(hosts) < 4 && w.intN(5) < 2 {
		n, patience := w.addNode(), time.Minute
		if n.cannotOpen = w.fault(0.25); w.failures && w.fault(0.2) {
			patience = w.upTo(20 * time.Millisecond)
		}
		n.badRelease = w.fault(0.3)
		go func() {
			if n.join(patience) == nil && n.badRelease { // the pool must do without one that fails
				n.member.Leave()
			}
		}()
		return
	}
	switch n, action := hosts[w.intN(len(hosts))], w.intN(5); {
	case !w.failures && len(hosts) == 1:
	case !w.failures || action == 0:
		n.leaving = true
		n.member.Leave()
	case action == 1:
		if n.crash(); w.intN(2) == 0 {
			again := w.addNode()
			again.identity = n.identity
			go func() { _ = again.join(time.Minute) }() // it may crash too
		}
	case action == 2:
		n.pause(w.upTo(3 * deadAfter))
	case action == 3:
		n.cutLinks(false)
	default: // whatever it is doing: joining, leaving or sending
		w.nodes[w.intN(len(w.nodes))].crash()
	}
}

func (w *world) lists(n *node) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, listed := w.table.Host(n.member.ID())
	return listed
}

// firstHost starts the pool, and leaves the world calm.
func (w *world) firstHost() *node {
	w.calm.Store(true)
	first := w.addNode()
	w.check(first.join(time.Minute) == nil, "the first host cannot start")
	return first
}

// churn has hosts come and go under load.
func (w *world) churn() {
	first := w.firstHost()
	w.calm.Store(false)
	for _, n := range []*node{first, w.addNode(), w.addNode()} {
		w.senders.Go(n.send)
	}
	for range 16 {
		time.Sleep(w.upTo(deadAfter))
		w.step()
	}
	w.calm.Store(true)
	time.Sleep(5 * deadAfter)
	w.settle()
}

// settle checks that the pool recovers, that every message is accounted for, and that all can leave.
func (w *world) settle() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	last := w.addNode()
	err := last.join(time.Minute)
	if err == nil {
		err = last.client.WaitHosts(ctx, len(w.hosts()))
	}
	w.check(err == nil, "the pool does not settle: %v", err)
	w.senders.Wait()
	for rank := range poolSize {
		reply := make(chan error, 1)
		call := last.client.Route(rank).Send(shard.Request{Kind: shard.Ask, Header: message{last.self.ID, rank + 1, asked}},
			func(r shard.Response) { reply <- r.Err })
		select {
		case err = <-reply:
		case <-ctx.Done():
			call.Abandon(true)
			err = ctx.Err()
		}
		w.check(err == nil, "rank %d does not answer: %v", rank, err)
	}
	hosts := w.hosts()
	for _, n := range hosts {
		n.member.Leave()
	}
	for _, n := range w.nodes {
		if n.createFailed.Load() && !w.failures {
			err := n.member.Wait(ctx)
			w.check(errors.Is(err, errCreate), "%v could not create a rank, and ended with %v", n.self, err)
		} else if n.started.Load() {
			err := n.member.Wait(ctx)
			w.check(err == nil || ctx.Err() == nil && w.failures && !slices.Contains(hosts, n), "%v did not leave: %v", n.self, err)
		}
	}
	time.Sleep(deadAfter)
	w.checkKeys()

	w.mu.Lock()
	defer w.mu.Unlock()
	for _, m := range w.sent {
		w.check(w.ran[m] || w.failures, "%+v is lost", m)
	}
	for _, m := range w.refused {
		w.check(!w.ran[m], "%+v ran, and its sender was told that it had not", m)
	}
	w.check(w.records[tableKey].value == nil, "the table outlasts its hosts")
}

// checkKeys checks that whoever made a lease key, or took its host off the table, has removed it.
func (w *world) checkKeys() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for key, n := range w.toForget {
		w.check(w.forgotten[key] || n.excused.Load(), "%v left the key %s behind", n.self, key)
	}
}
