//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/ranks"
)

// These restart the members of a program's own cluster, each of which hosts a named pool and calls it.

// TestOwnClusterOutlivesRestarts takes minutes, mostly in waiting for leases and elections.
func TestOwnClusterOutlivesRestarts(t *testing.T) {
	needSuite(t)
	sizes, laps := []int{3, 5}, 3
	if testing.Short() {
		sizes, laps = sizes[:1], 1
	}
	for _, size := range sizes {
		for name, how := range map[string]syscall.Signal{"SIGTERM": syscall.SIGTERM, "SIGKILL": syscall.SIGKILL} {
			for _, stored := range []bool{false, true} {
				t.Run(fmt.Sprintf("%d-%s-store=%v", size, name, stored), func(t *testing.T) {
					t.Parallel()
					c := newRound(t, *seed).startOwnCluster(size, stored, how)
					for range laps {
						for _, i := range c.Perm(size) {
							c.restart(i)
						}
					}
					if stored {
						c.restart(c.Perm(size)...)
					}
					c.finish()
				})
			}
		}
	}
}

// Two of five servers die, both of which have held the arbiter from the start.
func TestOwnClusterReplacesADeadReplica(t *testing.T) {
	needTime(t)
	t.Parallel()
	c := newRound(t, *seed).startOwnCluster(5, true, syscall.SIGKILL)
	var holders []*process
	for i, h := range c.places {
		if _, err := os.Stat(filepath.Join(c.dir, h.name, "jetstream/$G/streams/KV_troupe-troupe")); err == nil {
			holders = append(holders, c.running[i])
		}
	}
	if len(holders) != 3 {
		t.Fatalf("%d servers hold the arbiter", len(holders))
	}
	for lost, victim := range holders[:2] {
		victim.kill()
		holders[2].until("another replica", func() bool {
			mended := 0
			for _, p := range c.all {
				mended += strings.Count(p.output(), "has all its replicas again")
			}
			return mended > lost
		})
	}
	// The calls to the victims' ranks end only once the arbiter has given those to others.
	c.running = slices.DeleteFunc(c.running, (*process).over)
	c.finish()
}

type memberArgs struct {
	Members int
	Planned bool // no call may fail
}

// A tally counts its calls, and keeps the count through planned moves.
type tally struct{ ledger }

func (t *tally) Add(context.Context, struct{}) (int, error) {
	t.next++
	return t.next, nil
}

// member hosts the pool and calls each rank, until SIGTERM.
func member(args memberArgs) error {
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	return withNode(func(ctx context.Context, node *embedded.Node) error {
		pool, err := actor.SpawnPool(ctx, node.System(), poolSize, func(ctx context.Context) (*tally, error) {
			report(event{Kind: "created", Count: int(actor.Epoch(ctx)), Text: fmt.Sprint(ranks.Current())})
			return &tally{}, nil
		}, actor.Name(poolName))
		if err == nil {
			err = pool.WaitHosts(ctx, args.Members)
		}
		if err != nil {
			return err
		}
		errs := make([]error, poolSize)
		var wg sync.WaitGroup
		for rank := range poolSize {
			wg.Go(func() {
				if errs[rank] = addUntil(ctx, stopping, pool.Rank(rank), args.Planned); errs[rank] != nil {
					stop()
				}
			})
		}
		wg.Wait()
		return errors.Join(errs...)
	})
}

// addUntil calls a rank until stopping ends or the suite says to rest. It reports when it has been
// answered, and when it has ceased.
func addUntil(ctx, stopping context.Context, to actor.Ref[*tally], planned bool) error {
	var longest time.Duration
	last := 0
	for calls := 0; stopping.Err() == nil && !wasTold("rest"); time.Sleep(100 * time.Millisecond) {
		began := time.Now()
		switch count, err := actor.Ask(ctx, to, (*tally).Add, struct{}{}); {
		case !planned && errors.Is(err, actor.ErrOutcomeUnknown):
		case err != nil:
			return err
		case planned && count <= last:
			return fmt.Errorf("%v counted %d after %d", to, count, last)
		default:
			if last, calls = count, calls+1; calls == 1 {
				report(event{Kind: "answered"})
			}
		}
		longest = max(longest, time.Since(began))
	}
	report(event{Kind: "ceased", Count: int(longest.Milliseconds())})
	<-stopping.Done()
	return nil
}

// A memberCluster is the processes of a program that is its own NATS cluster.
type memberCluster struct {
	*round
	stored  bool
	how     syscall.Signal
	places  []*host
	running []*process
	all     []*process
	slowest time.Duration // restart
}

func (r *round) startOwnCluster(size int, stored bool, how syscall.Signal) *memberCluster {
	c := &memberCluster{round: r, stored: stored, how: how, running: make([]*process, size)}
	for i := range size {
		c.places = append(c.places, r.addHost(fmt.Sprint("member", i)))
	}
	c.start(r.Perm(size))
	return c
}

// start returns once every rank has answered each of the new members.
func (c *memberCluster) start(members []int) {
	planned, deadAfter := c.how == syscall.SIGTERM, 5*time.Second
	if planned {
		deadAfter = calm
	}
	for _, i := range members {
		h := c.places[i]
		name := fmt.Sprint(h.name, "-", len(c.all))
		env := append(ownCluster(c.places), nameVariable+"="+name, "TROUPE_DEAD_AFTER="+deadAfter.String())
		if c.stored {
			env = append(env, "TROUPE_STORE="+filepath.Join(c.dir, h.name))
		}
		c.running[i] = h.run(name, env, "member", memberArgs{len(c.places), planned})
		c.all = append(c.all, c.running[i])
	}
	for _, i := range members {
		c.running[i].awaitEachRank("answered")
	}
}

func (p *process) awaitEachRank(kind string) {
	p.t.Helper()
	p.until(fmt.Sprintf("the event %q for each rank", kind), func() bool { return len(p.seen(kind)) == poolSize })
}

// end signals members, and waits for them to exit. A call to a pool that has no host fails, so before
// all of them are stopped as planned, they cease to call.
func (c *memberCluster) end(how syscall.Signal, members []int) {
	if how == syscall.SIGTERM && len(members) == len(c.running) {
		tellAll(c.running, "rest")
		for _, p := range c.running {
			p.awaitEachRank("ceased")
		}
	}
	for _, i := range members {
		c.running[i].signal(how)
	}
	for _, i := range members {
		if err := c.running[i].wait(); err != nil && how == syscall.SIGTERM {
			c.Fatalf("%s failed: %v", c.running[i].name, err)
		}
	}
}

func (c *memberCluster) restart(members ...int) {
	began := time.Now()
	c.end(c.how, members)
	c.start(members)
	c.slowest = max(c.slowest, time.Since(began))
}

func (c *memberCluster) finish() {
	c.end(syscall.SIGTERM, c.Perm(len(c.running)))
	var created []event
	longest := 0
	for _, p := range c.all {
		created = append(created, p.seen("created")...)
		for _, e := range p.seen("ceased") {
			longest = max(longest, e.Count)
		}
		for _, e := range p.seen("error") {
			c.Errorf("%s failed: %s", p.name, e.Text)
		}
	}
	// Without a store the bucket lasts only if each member has caught up before the next goes.
	lasts := c.stored || c.how == syscall.SIGTERM
	slices.SortFunc(created, func(a, b event) int { return a.Time.Compare(b.Time) })
	epochs := map[string]int{} // by rank
	for _, e := range created {
		if lasts && e.Count <= epochs[e.Text] {
			c.Errorf("rank %s had the epoch %d after %d", e.Text, e.Count, epochs[e.Text])
		}
		epochs[e.Text] = e.Count
	}
	c.Logf("%d processes, %d epochs; the slowest restart took %v, and the longest call %d ms", len(c.all), len(created), c.slowest.Round(time.Millisecond), longest)
}
