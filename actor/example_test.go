package actor_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"slices"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/ranks"
	"github.com/troupe/troupe/topology"
)

type Counter struct{ n int }

func NewCounter(context.Context) (*Counter, error) { return &Counter{}, nil }

func (c *Counter) Add(_ context.Context, by int) (int, error) { c.n += by; return c.n, nil }

func (c *Counter) Set(_ context.Context, n int) error {
	if n < 0 {
		return errors.New("a count cannot be negative")
	}
	c.n = n
	return nil
}

func (c *Counter) Divide(_ context.Context, by int) error { c.n /= by; return nil }

// start returns a system on a NATS server of its own. These examples end on any error.
func start() (ctx context.Context, sys *actor.System, stop func()) {
	ctx = context.Background()
	node := must(embedded.Start(ctx, embedded.Config{Bus: natsbus.Config{Logger: slog.New(slog.DiscardHandler)}}))
	return ctx, node.System(), func() { check(node.Close(ctx)) }
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func Example() {
	ctx := context.Background()
	node := must(embedded.Start(ctx, embedded.Config{}))
	defer node.Close(ctx)

	counter := must(actor.Spawn(ctx, node.System(), NewCounter))
	check(actor.Tell(ctx, counter, (*Counter).Set, 40))
	fmt.Println(actor.Ask(ctx, counter, (*Counter).Add, 2))
	// Output: 42 <nil>
}

func ExampleDo() {
	ctx, sys, stop := start()
	defer stop()

	counter := must(actor.Spawn(ctx, sys, NewCounter))
	fmt.Println(actor.Do(ctx, counter, (*Counter).Set, -1))
	// Output: a count cannot be negative
}

type Adder interface {
	Add(context.Context, int) (int, error)
}

func ExampleAs() {
	ctx, sys, stop := start()
	defer stop()

	adder := must(actor.As[Adder](must(actor.Spawn(ctx, sys, NewCounter))))
	fmt.Println(actor.Ask(ctx, adder, Adder.Add, 5))
	// Output: 5 <nil>
}

func ExampleRef_Stop() {
	ctx, sys, stop := start()
	defer stop()

	counter := must(actor.Spawn(ctx, sys, NewCounter))
	check(counter.Stop(ctx))
	fmt.Println(counter.Wait(ctx))
	fmt.Println(actor.Tell(ctx, counter, (*Counter).Set, 1))
	// Output:
	// <nil>
	// tell Set of actor_test.Counter[1]: actor stopped
}

// A Ref in a message is encoded like this, and works in whichever process decodes it.
func ExampleRef_MarshalBinary() {
	ctx, sys, stop := start()
	defer stop()

	counter := must(actor.Spawn(ctx, sys, NewCounter))
	var arrived actor.Ref[*Counter]
	check(arrived.UnmarshalBinary(must(counter.MarshalBinary())))
	fmt.Println(arrived == counter)
	// Output: true
}

// A Slot holds one value, and makes Take wait until there is one.
type Slot struct{ waiting func(string, error) }

func (s *Slot) Take(ctx context.Context, _ struct{}) (string, error) {
	s.waiting = actor.Defer[string](ctx)
	actor.After(time.Millisecond, actor.Self[*Slot](ctx), (*Slot).Put, "worth the wait")
	return "", nil
}

func (s *Slot) Put(_ context.Context, value string) error {
	s.waiting(value, nil)
	return nil
}

// The actor handles Put while the asker is still waiting for Take.
func ExampleDefer() {
	ctx, sys, stop := start()
	defer stop()

	slot := must(actor.Spawn(ctx, sys, func(context.Context) (*Slot, error) { return &Slot{}, nil }))
	fmt.Println(actor.Ask(ctx, slot, (*Slot).Take, struct{}{}))
	// Output: worth the wait <nil>
}

type Countdown struct{ left int }

func (c *Countdown) Tick(ctx context.Context, _ struct{}) error {
	fmt.Println(c.left)
	if c.left--; c.left == 0 {
		return actor.Self[*Countdown](ctx).Stop(ctx)
	}
	actor.After(time.Millisecond, actor.Self[*Countdown](ctx), (*Countdown).Tick, struct{}{})
	return nil
}

func ExampleAfter() {
	ctx, sys, stop := start()
	defer stop()

	countdown := must(actor.Spawn(ctx, sys, func(context.Context) (*Countdown, error) { return &Countdown{3}, nil }))
	actor.After(time.Millisecond, countdown, (*Countdown).Tick, struct{}{})
	check(countdown.Wait(ctx))
	// Output:
	// 3
	// 2
	// 1
}

type Pulse struct {
	beats int
	stop  func()
}

func (p *Pulse) Beat(ctx context.Context, sound string) error {
	fmt.Println(sound)
	if p.beats++; p.beats < 2 {
		return nil
	}
	p.stop()
	return actor.Self[*Pulse](ctx).Stop(ctx)
}

// A timer that create starts is started again after each restart.
func ExampleEvery() {
	ctx, sys, stop := start()
	defer stop()

	pulse := must(actor.Spawn(ctx, sys, func(ctx context.Context) (*Pulse, error) {
		return &Pulse{stop: actor.Every(time.Millisecond, actor.Self[*Pulse](ctx), (*Pulse).Beat, "thump")}, nil
	}))
	check(pulse.Wait(ctx))
	// Output:
	// thump
	// thump
}

func ExampleSupervise() {
	ctx, sys, stop := start()
	defer stop()

	counter := must(actor.Spawn(ctx, sys, NewCounter, actor.Supervise(actor.Policy{Restarts: 1})))
	check(actor.Tell(ctx, counter, (*Counter).Set, 40))
	check(actor.Tell(ctx, counter, (*Counter).Divide, 0))
	fmt.Println(actor.Ask(ctx, counter, (*Counter).Add, 2)) // a fresh Counter
	check(actor.Tell(ctx, counter, (*Counter).Divide, 0))
	if cause, ok := errors.AsType[*actor.PanicError](counter.Wait(ctx)); ok {
		fmt.Println(cause.Value)
	}
	// Output:
	// 2 <nil>
	// runtime error: integer divide by zero
}

type Mourner struct{}

func (Mourner) Mourn(ctx context.Context, exit actor.Exit[*Counter]) error {
	fmt.Println(exit.Actor, "ended:", exit.Err)
	return actor.Self[Mourner](ctx).Stop(ctx)
}

func ExampleWatch() {
	ctx, sys, stop := start()
	defer stop()

	counter := must(actor.Spawn(ctx, sys, NewCounter))
	mourner := must(actor.Spawn(ctx, sys, func(context.Context) (Mourner, error) { return Mourner{}, nil }))
	actor.Watch(counter, mourner, Mourner.Mourn)
	check(counter.Stop(ctx))
	check(mourner.Wait(ctx))
	// Output: actor_test.Counter[1] ended: <nil>
}

func ExampleMailbox() {
	ctx, sys, stop := start()
	defer stop()

	// An actor handles nothing until create has returned.
	must(actor.Spawn(ctx, sys, func(ctx context.Context) (*Counter, error) {
		for n := range 3 {
			fmt.Println(actor.Tell(ctx, actor.Self[*Counter](ctx), (*Counter).Set, n))
		}
		return &Counter{}, nil
	}, actor.Mailbox(2, actor.Reject)))
	// Output:
	// <nil>
	// <nil>
	// tell Set of actor_test.Counter[1]: mailbox full: it holds 2 messages
}

func ExampleSystem_OnDeadLetter() {
	ctx, sys, stop := start()
	defer stop()

	sys.OnDeadLetter(func(d actor.DeadLetter) { fmt.Printf("%s(%v): %v\n", d.Method, d.Message, d.Err) })
	counter := must(actor.Spawn(ctx, sys, NewCounter))
	check(actor.Tell(ctx, counter, (*Counter).Set, -1))
	// Output: Set(-1): a count cannot be negative
}

func (c *Counter) Double(ctx context.Context, _ struct{}) (int, error) {
	return actor.Ask(ctx, actor.Self[*Counter](ctx), (*Counter).Add, c.n)
}

func ExampleAsk_cycle() {
	ctx, sys, stop := start()
	defer stop()

	counter := must(actor.Spawn(ctx, sys, NewCounter))
	_, err := actor.Ask(ctx, counter, (*Counter).Double, struct{}{})
	fmt.Println(errors.Is(err, actor.ErrAskCycle))
	// Output: true
}

func ExampleSpawnPool() {
	ctx, sys, stop := start()
	defer stop()

	pool := must(actor.SpawnPool(ctx, sys, 3, NewCounter))
	check(actor.TellAll(ctx, pool, (*Counter).Set, 1))
	check(actor.Tell(ctx, pool.Next(), (*Counter).Set, 10))
	must(actor.Ask(ctx, pool.ByKey("123456789"), (*Counter).Add, 100))
	fmt.Println(actor.AskAll(ctx, pool, (*Counter).Add, 0))
	// Output: [10 1 101] <nil>
}

// Percent returns the rank's share of the pool's total.
func (c *Counter) Percent(ctx context.Context, _ struct{}) (int, error) {
	world, err := topology.World(ctx)
	if err != nil {
		return 0, err
	}
	total, err := collectives.AllReduce(ctx, world, c.n, collectives.Sum)
	if err != nil {
		return 0, err
	}
	return 100 * c.n / total, nil
}

func ExampleAskTogether() {
	ctx, sys, stop := start()
	defer stop()

	pool := must(actor.SpawnPool(ctx, sys, 4, func(ctx context.Context) (*Counter, error) {
		seat, _ := ranks.Of(ctx)
		return &Counter{n: seat.Rank + 1}, nil
	}))
	fmt.Println(actor.AskTogether(ctx, pool, (*Counter).Percent, struct{}{}))
	// Output: [10 20 30 40] <nil>
}

type Squarer struct{}

func (Squarer) Square(_ context.Context, n int) (int, error) { return n * n, nil }

func ExampleMap() {
	ctx, sys, stop := start()
	defer stop()

	pool := must(actor.SpawnPool(ctx, sys, 2, func(context.Context) (Squarer, error) { return Squarer{}, nil }))
	for square, err := range actor.Map(ctx, pool, Squarer.Square, slices.Values([]int{1, 2, 3})) {
		fmt.Println(square, err)
	}
	// Output:
	// 1 <nil>
	// 4 <nil>
	// 9 <nil>
}
