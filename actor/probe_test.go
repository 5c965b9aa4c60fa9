package actor_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"sync"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/ranks"
)

// A probe is the tests' actor. What its lives do is recorded in a journal that outlasts them.
type probe struct {
	*journal
	count int
}

type journal struct {
	mu      sync.Mutex
	seen    []int
	lives   int
	closes  int
	exits   chan actor.Exit[*probe]
	entered chan struct{} // gets an element when a method starts to wait
	gate    chan struct{} // lets one go on
	ended   chan error    // why Linger's context ended
	replies chan func(int, error)
}

func newJournal() *journal {
	return &journal{
		exits: make(chan actor.Exit[*probe], 8), entered: make(chan struct{}, 64), gate: make(chan struct{}),
		ended: make(chan error, 64), replies: make(chan func(int, error), 8),
	}
}

func (j *journal) create(context.Context) (*probe, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lives++
	return &probe{journal: j}, nil
}

func (j *journal) messages() []int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.seen)
}

func (j *journal) livesAndCloses() []int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return []int{j.lives, j.closes}
}

var errRefused = errors.New("refused")

func (p *probe) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closes++
	return nil
}

// Note records a number, or panics for a negative one.
func (p *probe) Note(_ context.Context, n int) error {
	if n < 0 {
		panic(errors.New("note " + strconv.Itoa(n)))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count++
	p.seen = append(p.seen, n)
	return nil
}

func (p *probe) Add(_ context.Context, n int) (int, error) {
	p.count += n
	return p.count, nil
}

// Hold ignores its context.
func (p *probe) Hold(context.Context, int) error {
	p.entered <- struct{}{}
	<-p.gate
	return nil
}

func (p *probe) Linger(ctx context.Context, _ int) error {
	p.entered <- struct{}{}
	<-ctx.Done()
	p.ended <- ctx.Err()
	return ctx.Err()
}

func (p *probe) Refuse(_ context.Context, why string) error {
	return errors.Join(errors.New(why), errRefused)
}

func (p *probe) Goexit(context.Context, int) error {
	runtime.Goexit()
	return nil
}

func (p *probe) Later(ctx context.Context, _ int) (int, error) {
	p.replies <- actor.Defer[int](ctx)
	return -1, errRefused
}

func (p *probe) Exited(_ context.Context, exit actor.Exit[*probe]) error {
	p.exits <- exit
	return nil
}

// Run does what it is told, and so works in one process only.
func (p *probe) Run(ctx context.Context, f func(context.Context) error) error { return f(ctx) }

func (p *probe) Echo(_ context.Context, r actor.Ref[*probe]) (actor.Ref[*probe], error) {
	return r, nil
}

// Relay asks the first actor of a route to relay along the rest.
func (p *probe) Relay(ctx context.Context, route []actor.Ref[*probe]) error {
	if len(route) == 0 {
		return nil
	}
	return actor.Do(ctx, route[0], (*probe).Relay, route[1:])
}

func rankOf(ctx context.Context) int {
	seat, _ := ranks.Of(ctx)
	return seat.Rank
}

var visits ranks.Local[int]

// Ranks returns the rank by the goroutine, a child goroutine and the context, and counts the visit.
func (p *probe) Ranks(ctx context.Context, _ int) ([]int, error) {
	child := make(chan int)
	go func() { *visits.Get()++; child <- ranks.Current() }()
	seat, _ := ranks.Of(ctx)
	return []int{ranks.Current(), <-child, seat.Rank, *visits.Of(ctx)}, nil
}
