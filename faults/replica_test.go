//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/ranks"
	"github.com/troupe/troupe/topology"
)

// These are the programs of the scenarios with a named pool.

const (
	poolName  = "ledgers"
	poolSize  = 7
	poolHosts = 3
)

// A ledger counts the numbers that it is told for as long as they come in order.
type ledger struct{ next int }

func (l *ledger) MarshalBinary() ([]byte, error) { return []byte(strconv.Itoa(l.next)), nil }

func (l *ledger) UnmarshalBinary(data []byte) (err error) {
	l.next, err = strconv.Atoi(string(data))
	return err
}

func (l *ledger) Enter(_ context.Context, n int) error {
	if n != l.next {
		return fmt.Errorf("got %d in place of %d", n, l.next)
	}
	l.next++
	return nil
}

// Work reports that a call has started, takes a while, and returns the node.
func (*ledger) Work(_ context.Context, call int) (string, error) {
	report(event{Kind: "ran", Count: call})
	time.Sleep(20 * time.Millisecond)
	return os.Getenv(nameVariable), nil
}

func (*ledger) Hold(context.Context, struct{}) error {
	report(event{Kind: "holding"})
	<-told("go on")
	return nil
}

func (*ledger) Follow(context.Context, struct{}) error {
	report(event{Kind: "followed"})
	return nil
}

// Sum gives every rank a result that a number from any other call would change.
func (*ledger) Sum(ctx context.Context, call int) (int, error) {
	world, err := topology.World(ctx)
	if err != nil {
		return 0, err
	}
	return collectives.AllReduce(ctx, world, call*(ranks.Current()+1), collectives.Sum)
}

func checkSums(call int, sums []int) error {
	for _, sum := range sums {
		if sum != call*poolSize*(poolSize+1)/2 || len(sums) != poolSize {
			return fmt.Errorf("call %d got %v", call, sums)
		}
	}
	return nil
}

type replicaArgs struct {
	Identity string
	Sound    int // if Broken, how many calls of create succeed
	Broken   bool
}

var creates atomic.Int64

func (args replicaArgs) create(context.Context) (*ledger, error) {
	if args.Broken && creates.Add(1) > int64(args.Sound) {
		time.Sleep(rand.N(200 * time.Millisecond))
		return nil, errors.New("wrong password")
	}
	return &ledger{}, nil
}

// replica hosts the pool until it is told to stop, or is evicted.
func replica(args replicaArgs) error {
	return withNode(func(ctx context.Context, node *embedded.Node) error {
		node.System().OnDeadLetter(func(d actor.DeadLetter) { report(event{Kind: "dead letter", Text: d.Err.Error()}) })
		opts := []actor.Option{actor.Name(poolName), actor.Mailbox(200, actor.Block)}
		if args.Identity != "" {
			opts = append(opts, actor.Identity(args.Identity))
		}
		pool, err := actor.SpawnPool(ctx, node.System(), poolSize, args.create, opts...)
		if err == nil {
			err = pool.WaitHosts(ctx, poolHosts)
		}
		if err != nil {
			return err
		}
		report(event{Kind: "ready"})
		ended := make(chan error, 1)
		go func() { ended <- pool.Wait(ctx) }()
		for fill := told("fill"); ; fill = nil {
			select {
			case <-fill:
				if err := fillMailboxes(ctx, pool); err != nil {
					return err
				}
			case <-told("stop"):
				return nil
			case err := <-ended:
				report(event{Kind: "ended", Evicted: errors.Is(err, natsbus.ErrEvicted)})
				<-told("stop")
				return nil
			}
		}
	})
}

// fillMailboxes leaves each rank of this node in Hold, with messages waiting.
func fillMailboxes(ctx context.Context, pool *actor.Pool[*ledger]) (err error) {
	own := 0
	for rank := range poolSize {
		if to := pool.Rank(rank); to.Node() == os.Getenv(nameVariable) {
			own++
			err = errors.Join(err, actor.Tell(ctx, to, (*ledger).Hold, struct{}{}))
			for range 20 {
				err = errors.Join(err, actor.Tell(ctx, to, (*ledger).Follow, struct{}{}))
			}
		}
	}
	report(event{Kind: "filled", Count: own})
	return err
}

type clientArgs struct {
	Task         string
	First, Calls int // for summing
}

const entering, working, summing = "entering", "working", "summing"

// client calls the pool, without hosting it, until it is told to stop or has made its calls.
func client(args clientArgs) error {
	return withNode(func(ctx context.Context, node *embedded.Node) error {
		node.System().OnDeadLetter(func(d actor.DeadLetter) { report(event{Kind: "dead letter", Text: d.Err.Error()}) })
		pool, err := actor.LookupPool[*ledger](ctx, node.System(), poolName)
		if err != nil {
			return err
		}
		report(event{Kind: "ready"})
		c := &caller{pool: pool, args: args}
		task := map[string]func(context.Context, int) error{entering: c.enter, working: c.work, summing: c.sum}[args.Task]
		results := make(chan error)
		for rank := range poolSize {
			go func() { results <- task(ctx, rank) }()
		}
		for range poolSize {
			if err := <-results; err != nil {
				return err
			}
		}
		report(event{Kind: "done", Count: int(c.succeeded.Load())})
		return nil
	})
}

type caller struct {
	pool             *actor.Pool[*ledger]
	args             clientArgs
	calls, succeeded atomic.Int64
}

// enter tells a rank numbers in order. Now and then it asks in place of telling, which fails if any
// earlier number is missing, and rank 0's caller asks all ranks together.
func (c *caller) enter(ctx context.Context, rank int) error {
	for n := 0; ; n++ {
		last, call := wasTold("stop"), actor.Tell[*ledger, int]
		if last || n%300 == 0 {
			call = actor.Do
		}
		if err := call(ctx, c.pool.Rank(rank), (*ledger).Enter, n); err != nil || last {
			return err
		}
		if c.succeeded.Add(1); rank == 0 && n%100 == 0 {
			sums, err := actor.AskTogether(ctx, c.pool, (*ledger).Sum, n)
			if err = errors.Join(err, checkSums(n, sums)); err != nil {
				return err
			}
		}
	}
}

func (c *caller) work(ctx context.Context, rank int) error {
	for !wasTold("stop") {
		call := int(c.calls.Add(1))
		switch node, err := actor.Ask(ctx, c.pool.Rank(rank), (*ledger).Work, call); {
		case err == nil:
			report(event{Kind: "reply", Count: rank, Text: node})
		case errors.Is(err, actor.ErrOutcomeUnknown):
			report(event{Kind: "unknown", Count: call, Text: err.Error()})
		default:
			return err
		}
	}
	return nil
}

// sum gives up one call in five, at any stage.
func (c *caller) sum(ctx context.Context, _ int) error {
	usual := time.Millisecond
	for n := int(c.calls.Add(1)); n <= c.args.Calls; n = int(c.calls.Add(1)) {
		calling, cancel := context.WithCancel(ctx)
		if n%5 == 0 {
			time.AfterFunc(rand.N(usual*5/4), cancel)
		}
		began := time.Now()
		sums, err := actor.AskTogether(calling, c.pool, (*ledger).Sum, c.args.First+n)
		if err == nil {
			usual, err = time.Since(began), checkSums(c.args.First+n, sums)
			c.succeeded.Add(1)
		} else if n%5 == 0 && errors.Is(err, context.Canceled) {
			err = nil
		}
		if cancel(); err != nil {
			return err
		}
		if n%100 == 0 {
			report(event{Kind: "progress", Count: n})
		}
	}
	return nil
}

// An order is a message of one release of a service, and a richerOrder that of the next.
type (
	order struct {
		Item  string
		Count int
	}
	richerOrder struct {
		Item  string
		Notes []string
		Count int
	}
)

type (
	shop       struct{}
	richerShop struct{}
)

func (shop) Double(_ context.Context, o order) (order, error) { return order{o.Item, 2 * o.Count}, nil }

func (richerShop) Double(_ context.Context, o richerOrder) (richerOrder, error) {
	return richerOrder{o.Item, append(o.Notes, "seen"), 2 * o.Count}, nil
}

// release hosts one of a pool's two ranks, and reports what both reply.
func release(richer bool) error {
	if richer {
		return trade(richerShop.Double, richerOrder{"tea", []string{"loose"}, 2})
	}
	return trade(shop.Double, order{"tea", 3})
}

func trade[A, M any](double func(A, context.Context, M) (M, error), msg M) error {
	return withNode(func(ctx context.Context, node *embedded.Node) error {
		pool, err := actor.SpawnPool(ctx, node.System(), 2, func(context.Context) (a A, _ error) { return a, nil }, actor.Name("shops"))
		if err == nil {
			err = pool.WaitHosts(ctx, 2)
		}
		if err != nil {
			return err
		}
		replies, err := actor.AskAll(ctx, pool, double, msg)
		if err != nil {
			return err
		}
		if pool.Rank(0).Node() != os.Getenv(nameVariable) {
			replies[0], replies[1] = replies[1], replies[0]
		}
		report(event{Kind: "replies", Text: fmt.Sprint(replies)})
		<-told("stop")
		return nil
	})
}
