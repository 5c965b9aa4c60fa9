//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
)

// These are the scenarios with durable actors, and their programs.

const bankAccounts = 12

// An account's Calls are what the linearizability checker follows. Posts and reminders change the rest.
type account struct{ Calls, Balance, Reminded int }

type payment struct {
	To     string
	Amount int
	After  time.Duration
}

func (a *account) Read(context.Context, struct{}) (account, error) { return *a, nil }

func (a *account) Touch(context.Context, struct{}) (account, error) {
	a.Calls++
	return *a, nil
}

func (a *account) Transfer(ctx context.Context, p payment) (_ account, err error) {
	if a.Calls++; p.After > 0 {
		err = actor.Remind(ctx, fmt.Sprint(a.Calls), time.Now().Add(p.After), (*account).Due, p)
	} else {
		err = a.pay(ctx, p)
	}
	return *a, err
}

func (a *account) Due(ctx context.Context, p payment) error {
	a.Reminded++
	return a.pay(ctx, p)
}

func (a *account) pay(ctx context.Context, p payment) error {
	a.Balance -= p.Amount
	return actor.Post(ctx, actor.KeyedOf[*account](ctx).Key(p.To), (*account).Credit, p.Amount)
}

func (a *account) Credit(_ context.Context, amount int) error {
	a.Balance += amount
	return nil
}

type tellerArgs struct {
	Shards int
	Idle   time.Duration
}

// teller hosts the accounts until it is told to stop, and comes back whenever it is evicted.
func teller(args tellerArgs) error {
	return withNode(func(ctx context.Context, node *embedded.Node) error {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		go func() {
			<-told("stop")
			stop()
		}()
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			set, err := actor.SpawnKeyed(ctx, node.System(), args.Shards, func(context.Context, string) (*account, error) { return &account{}, nil },
				actor.Name("accounts"), actor.Durable(), actor.Idle(args.Idle))
			if err == nil {
				report(event{Kind: "ready"})
				err = set.Wait(ctx)
			}
			report(event{Kind: "ended", Text: fmt.Sprint(err)})
		}
		return nil
	})
}

// A customerLog is what a customer has done, and so expects.
type customerLog struct {
	set   *actor.Keyed[*account]
	began time.Time

	mu        sync.Mutex
	histories map[string][]porcupine.Operation
	expected  map[string]account // but for Calls
	succeeded int
}

// countedCalls is the model of one account. An input says whether the call counts, and an output below 0 is unknown.
var countedCalls = porcupine.Model{
	Init: func() any { return 0 },
	Step: func(state, input, output any) (bool, any) {
		n := state.(int)
		if input.(bool) {
			n++
		}
		return output == n || output.(int) < 0, n
	},
}

// customer makes transfers until it is told to stop, and then checks all that came of them.
func customer(seed uint64) error {
	return withNode(func(ctx context.Context, node *embedded.Node) (err error) {
		c := &customerLog{began: time.Now(), histories: map[string][]porcupine.Operation{}, expected: map[string]account{}}
		if c.set, err = actor.LookupKeyed[*account](ctx, node.System(), "accounts"); err != nil {
			return err
		}
		go reportLeader(ctx, node)
		go reportDirect(ctx, node)
		errs := make([]error, 8)
		var wg sync.WaitGroup
		for worker := range errs {
			wg.Go(func() {
				random := rand.New(rand.NewPCG(seed, uint64(worker)))
				for n := 0; !wasTold("stop") && errs[worker] == nil; n++ {
					errs[worker] = c.operate(ctx, random, fmt.Sprint(worker, "/", n))
					time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
				}
			})
		}
		wg.Wait()
		if err := errors.Join(append(errs, c.settle(ctx))...); err != nil {
			return err
		}
		for key, history := range c.histories {
			if result := porcupine.CheckOperationsTimeout(countedCalls, history, patience/2); result != porcupine.Ok {
				return fmt.Errorf("the history of account %s is %s: %v", key, result, history)
			}
		}
		report(event{Kind: "done", Count: c.succeeded})
		return nil
	})
}

func reportLeader(ctx context.Context, node *embedded.Node) {
	js, err := jetstream.New(node.System().Bus().Conn())
	for ; err == nil; time.Sleep(500 * time.Millisecond) {
		if s, err := js.Stream(ctx, "troupe-troupe_accounts"); err == nil && s.CachedInfo().Cluster.Leader != "" {
			report(event{Kind: "leader", Text: s.CachedInfo().Cluster.Leader})
		}
	}
}

// reportDirect says so once a link of the node is direct.
func reportDirect(ctx context.Context, node *embedded.Node) {
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		for _, path := range node.System().Bus().Stats().Paths {
			if path.Direct {
				report(event{Kind: isDirect})
				return
			}
		}
	}
}

func (c *customerLog) operate(ctx context.Context, random *rand.Rand, id string) error {
	key := fmt.Sprint(random.IntN(bankAccounts))
	p := payment{To: fmt.Sprint(random.IntN(bankAccounts)), Amount: 1 + random.IntN(1000)}
	switch kind := random.IntN(10); kind {
	case 0, 1, 2, 3:
		method := (*account).Read
		if kind == 0 {
			method = (*account).Touch
		}
		_, _ = c.record(key, kind == 0, func() (account, error) { // the history has the error
			ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
			defer cancel()
			return actor.Ask(ctx, c.set.Key(key), method, struct{}{})
		})
		return nil
	case 4, 5:
		p.After = time.Duration(1+random.IntN(4000)) * time.Millisecond
	}
	_, err := c.record(key, true, func() (a account, err error) {
		ctx, cancel := context.WithTimeout(actor.Once(ctx, id), 2*patience)
		defer cancel()
		for ; ; time.Sleep(100 * time.Millisecond) {
			if a, err = actor.Ask(ctx, c.set.Key(key), (*account).Transfer, p); err == nil || ctx.Err() != nil {
				return a, err
			}
			report(event{Kind: "repeating", Text: err.Error()})
		}
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	from := c.expected[key]
	if from.Balance -= p.Amount; p.After > 0 {
		from.Reminded++
	}
	c.expected[key] = from
	to := c.expected[p.To]
	to.Balance += p.Amount
	c.expected[p.To] = to
	return err
}

func (c *customerLog) record(key string, counts bool, call func() (account, error)) (account, error) {
	op := porcupine.Operation{Input: counts, Call: int64(time.Since(c.began))}
	a, err := call()
	op.Output, op.Return = a.Calls, int64(time.Since(c.began))
	if err != nil || time.Duration(op.Return-op.Call) > time.Second {
		report(event{Kind: "disturbed"})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err == nil:
		if c.succeeded++; c.succeeded%50 == 0 {
			report(event{Kind: "progress", Count: c.succeeded})
		}
	case counts && errors.Is(err, actor.ErrOutcomeUnknown):
		op.Output, op.Return = -1, math.MaxInt64
	default: // it did not run, or had no effect
		return a, err
	}
	c.histories[key] = append(c.histories[key], op)
	return a, err
}

// settle waits until the accounts are as expected, and then sees that they stay so.
func (c *customerLog) settle(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience*3/4)
	defer cancel()
	for right := 0; right < 3; time.Sleep(700 * time.Millisecond) {
		got := map[string]account{}
		var failure error
		for key := range c.expected {
			a, err := c.record(key, false, func() (account, error) { return actor.Ask(ctx, c.set.Key(key), (*account).Read, struct{}{}) })
			if failure = errors.Join(failure, err); err == nil {
				got[key] = account{0, a.Balance, a.Reminded}
			}
		}
		switch {
		case failure == nil && maps.Equal(got, c.expected):
			right++
		case failure == nil && right > 0, ctx.Err() != nil:
			return errors.Join(fmt.Errorf("the accounts that answered are %v, and all should be %v", got, c.expected), failure)
		}
	}
	return nil
}

// A branch is three hosts of the accounts, and a customer.
type branch struct {
	*service
	args     tellerArgs
	customer *process
}

// bank runs a fault, and then any other, under a customer's load.
func bank(fault func(*branch)) func(*round) {
	return func(r *round) {
		b := &branch{service: &service{round: r, deadAfter: 2 * time.Second}}
		b.args = tellerArgs{3 + r.IntN(6), []time.Duration{20 * time.Millisecond, time.Minute}[r.IntN(2)]}
		r.startCluster(0)
		for range poolHosts {
			b.replicas = append(b.replicas, b.add("teller", b.args))
		}
		awaitAll(b.replicas, "ready")
		b.customer = b.add("customer", r.Uint64())
		if r.direct {
			b.customer.await(isDirect)
		}
		others := []func(*branch){killTeller, pauseTeller, cutTeller, rollTeller}
		for _, f := range []func(*branch){fault, others[r.IntN(len(others))]} {
			b.awaitProgress()
			f(b)
		}
		b.awaitProgress()
		stop(b.customer)
		r.Logf("%d calls succeeded, and %d failed or were held up", b.customer.await("done").Count, len(b.customer.seen("disturbed")))
	}
}

func (b *branch) awaitProgress() {
	before := len(b.customer.seen("progress"))
	b.customer.until("more calls", func() bool { return len(b.customer.seen("progress")) > before+1 })
}

// outage is longer than a lease more often than not.
func (b *branch) outage() { time.Sleep(b.between(b.deadAfter/2, 2*b.deadAfter)) }

func killTeller(b *branch) {
	i := b.IntN(poolHosts)
	b.replicas[i].kill()
	b.replicas[i] = b.add("teller", b.args)
}

func rollTeller(b *branch) {
	i := b.IntN(poolHosts)
	b.replicas[i].tell("stop")
	_ = b.replicas[i].wait() // after a fault it may not be able to hand its shards over
	b.replicas[i] = b.add("teller", b.args)
}

func pauseTeller(b *branch) {
	p := b.replicas[b.IntN(poolHosts)]
	p.signal(syscall.SIGSTOP)
	b.outage()
	p.signal(syscall.SIGCONT)
}

func cutTeller(b *branch) {
	b.partition(b.replicas[b.IntN(poolHosts)].host)
	b.outage()
	b.heal()
}

// leader returns the server that leads the accounts' stream.
func (b *branch) leader() *natsServer {
	before := len(b.customer.seen("leader"))
	b.customer.until("a leader", func() bool { return len(b.customer.seen("leader")) > before })
	name := b.customer.seen("leader")[before].Text
	return b.servers[slices.IndexFunc(b.servers, func(s *natsServer) bool { return s.name == name })]
}

func killLeader(b *branch) {
	s := b.leader()
	s.kill()
	b.outage()
	s.restart()
}

// splitWithLeader leaves a host with the leader, which goes on answering its reads.
func splitWithLeader(b *branch) {
	b.partition(b.leader().host, b.replicas[b.IntN(poolHosts)].host)
	time.Sleep(b.between(4*time.Second, 12*time.Second))
	b.heal()
}

// restartBank kills every server and host at once, and starts them with another number of shards.
func restartBank(b *branch) {
	for _, p := range b.replicas {
		p.signal(syscall.SIGKILL)
	}
	for _, s := range b.servers {
		s.signal(syscall.SIGKILL)
	}
	for _, s := range b.servers {
		s.kill()
		s.restart()
	}
	for _, s := range b.servers {
		s.await("ready")
	}
	b.args.Shards += 1 + b.IntN(5)
	for i := range b.replicas {
		b.replicas[i] = b.add("teller", b.args)
	}
}
