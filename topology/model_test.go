package topology_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

var programs = flag.Int("programs", testkit.Size(3, 8), "how many random programs to run against the model")

// A program is a sequence of steps, with the results that they have when run one at a time. Each
// player, a rank of one of up to three jobs, runs those that involve it as fast as it can.
type program struct {
	*rand.Rand
	steps  []step
	groups []*modelGroup // those that are not freed
}

type step struct {
	what    string
	players []int
	run     func(ctx context.Context, p *player) error
}

// A modelGroup is a communicator: its players by rank, and the messages that are under way.
type modelGroup struct {
	players []int
	letters []modelLetter
}

type modelLetter struct {
	from, to, tag int
	data          []int
}

type player struct {
	id    int
	comms map[*modelGroup]*topology.Comm
}

func TestRandomProgramsMatchASequentialModel(t *testing.T) {
	for seed := range *programs {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			p := &program{Rand: rand.New(rand.NewPCG(uint64(seed), 3))}
			viaNATS := p.IntN(3) // in so many quarters of the nodes
			s := newStage(t, 1+p.IntN(9), func(cfg *natsbus.Config) { cfg.ViaNATS, cfg.Direct = p.IntN(4) < viaNATS, seed%2 == 1 })
			size, jobs := 1+p.IntN(testkit.Size(12, 33)), 1+p.IntN(3)
			for players := range slices.Chunk(upTo(size), (size+jobs-1)/jobs) {
				p.found(players)
			}
			worlds := slices.Clone(p.groups)
			for range testkit.Size(30, 60) {
				p.addStep()
			}
			for _, g := range p.groups {
				p.receive(g, len(g.letters))
			}
			p.run(t, s, worlds)
		})
	}
}

func upTo(n int) []int { return tabulate(n, func(i int) int { return i }) }

func tabulate[T any](n int, f func(int) T) []T {
	list := make([]T, n)
	for i := range list {
		list[i] = f(i)
	}
	return list
}

func (p *program) run(t *testing.T, s stage, worlds []*modelGroup) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var wg sync.WaitGroup
	for job, g := range worlds {
		nodeOf := tabulate(len(g.players), func(int) int { return p.IntN(s.Nodes) })
		body := func(ctx context.Context, world *topology.Comm) error {
			me := &player{g.players[world.Rank()], map[*modelGroup]*topology.Comm{g: world}}
			for i, step := range p.steps {
				if slices.Contains(step.players, me.id) {
					if err := step.run(ctx, me); err != nil {
						return fmt.Errorf("step %d, %s among players %v: %w", i, step.what, step.players, err)
					}
				}
			}
			return nil
		}
		wg.Go(func() {
			errs := s.Run(ctx, len(g.players), body, topology.Across(fmt.Sprint("job", job), s.Nodes), topology.Place(nodeOf))
			if err := cmp.Or(errs...); err != nil {
				t.Errorf("job %d, of players %v on nodes %v: %v", job, g.players, nodeOf, err)
				cancel()
			}
		})
	}
	wg.Wait()
}

func (p *program) found(players []int) *modelGroup {
	g := &modelGroup{players: players}
	p.groups = append(p.groups, g)
	return g
}

// on adds a step for the ranks of a group.
func (p *program) on(g *modelGroup, what string, run func(context.Context, *player, *topology.Comm) error) {
	p.steps = append(p.steps, step{what, g.players, func(ctx context.Context, me *player) error { return run(ctx, me, me.comms[g]) }})
}

// take keeps c as the player's handle on whichever of the groups has the player.
func (me *player) take(c *topology.Comm, err error, groups ...*modelGroup) error {
	if err != nil {
		return err
	}
	for _, g := range groups {
		if rank := slices.Index(g.players, me.id); rank >= 0 {
			me.comms[g] = c
			return conforms("rank and size", []int{c.Rank(), c.Size()}, []int{rank, len(g.players)})
		}
	}
	return conforms("left out", c == nil, true)
}

func (p *program) addStep() {
	g := p.groups[max(p.IntN(len(p.groups)), p.IntN(len(p.groups)))] // rather a recent one
	switch kind := p.IntN(20); {
	case kind < 2:
		p.split(g)
	case kind < 3:
		dup := p.found(g.players)
		p.on(g, "dup", func(_ context.Context, me *player, c *topology.Comm) error { return me.take(c.Dup(), nil, dup) })
	case kind < 4:
		members := p.Perm(len(g.players))[:1+p.IntN(len(g.players))]
		made := p.found(tabulate(len(members), func(i int) int { return g.players[members[i]] }))
		p.on(g, "create", func(ctx context.Context, me *player, c *topology.Comm) error {
			c, err := c.Create(ctx, members)
			return me.take(c, err, made)
		})
	case kind < 7:
		p.merge(g)
	case kind < 8:
		p.giveUp(g)
	case kind < 9 && len(p.groups) > 4:
		p.groups = slices.DeleteFunc(p.groups, func(other *modelGroup) bool { return other == g })
		p.on(g, "free", func(_ context.Context, me *player, c *topology.Comm) error {
			c.Free()
			delete(me.comms, g)
			return nil
		})
	case kind < 12:
		p.send(g)
	case kind < 14:
		p.receive(g, p.IntN(len(g.letters)+1))
	default:
		p.collective(g)
	}
}

func (p *program) split(g *modelGroup) {
	n, colors := len(g.players), 1+p.IntN(3)
	color := tabulate(n, func(int) int {
		if p.IntN(8) == 0 {
			return topology.NoColor
		}
		return p.IntN(colors)
	})
	key := tabulate(n, func(int) int { return p.IntN(5) - 2 })
	order := upTo(n)
	slices.SortStableFunc(order, func(a, b int) int { return key[a] - key[b] })
	var parts []*modelGroup
	for c := range colors {
		ranks := slices.DeleteFunc(slices.Clone(order), func(rank int) bool { return color[rank] != c })
		if len(ranks) > 0 {
			parts = append(parts, p.found(tabulate(len(ranks), func(i int) int { return g.players[ranks[i]] })))
		}
	}
	p.on(g, "split", func(ctx context.Context, me *player, c *topology.Comm) error {
		c, err := c.Split(ctx, color[c.Rank()], key[c.Rank()])
		return me.take(c, err, parts...)
	})
}

func (p *program) merge(a *modelGroup) {
	apart := slices.DeleteFunc(slices.Clone(p.groups), func(g *modelGroup) bool {
		return slices.ContainsFunc(g.players, func(id int) bool { return slices.Contains(a.players, id) })
	})
	if len(apart) == 0 {
		p.split(a)
		return
	}
	b, name := apart[p.IntN(len(apart))], fmt.Sprint("step", len(p.steps))
	if p.IntN(2) == 0 {
		grown := p.found(slices.Concat(a.players, b.players))
		p.on(a, "admit", func(ctx context.Context, me *player, c *topology.Comm) error {
			c, err := c.Admit(ctx, name, 1)
			return me.take(c, err, grown)
		})
		p.on(b, "join", func(ctx context.Context, me *player, c *topology.Comm) error {
			c, err := c.Join(ctx, name)
			return me.take(c, err, grown)
		})
		return
	}

	highA, highB := p.IntN(2) == 0, p.IntN(2) == 0
	merged := p.found(slices.Concat(a.players, b.players))
	if highA && !highB {
		merged.players = slices.Concat(b.players, a.players)
	}
	side := func(g, other *modelGroup, high bool, link func(*topology.Comm, context.Context, string) (*topology.Inter, error)) {
		p.on(g, "link and merge", func(ctx context.Context, me *player, c *topology.Comm) error {
			inter, err := link(c, ctx, name)
			if err != nil {
				return err
			}
			if err := meetAll(ctx, inter.Remote(), me.id, other.players); err != nil {
				return err
			}
			c, err = inter.Merge(ctx, high)
			return me.take(c, err, merged)
		})
	}
	side(a, b, highA, (*topology.Comm).Accept)
	side(b, a, highB, (*topology.Comm).Connect)
}

// meetAll sends id to every rank of remote, and expects theirs.
func meetAll(ctx context.Context, remote *topology.Comm, id int, theirs []int) error {
	for to := range remote.Size() {
		if err := topology.Send(ctx, remote, to, 0, id); err != nil {
			return err
		}
	}
	got := make([]int, remote.Size())
	for range got {
		id, status, err := topology.Recv[int](ctx, remote, topology.AnySource, 0)
		if err != nil {
			return err
		}
		got[status.Source] = id
	}
	return conforms("the other group", got, theirs)
}

// giveUp adds a Join that nobody admits, and that one rank cancels.
func (p *program) giveUp(g *modelGroup) {
	quitter := p.IntN(len(g.players))
	p.on(g, "cancelled join", func(ctx context.Context, _ *player, c *topology.Comm) error {
		if err := collectives.Barrier(ctx, c); err != nil {
			return err
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		if c.Rank() == quitter {
			go cancel()
		}
		_, err := c.Join(ctx, "nobody")
		return wantFailure(err, context.Canceled, fmt.Sprintf("rank %d gave up", quitter))
	})
}

func (p *program) length() int { return []int{0, 1, 3, 40, 700, 9000}[p.IntN(6)] }

func (p *program) send(g *modelGroup) {
	n := len(g.players)
	batch := tabulate(1+p.IntN(2*n), func(int) modelLetter {
		first := p.Int()
		return modelLetter{p.IntN(n), p.IntN(min(n, 4)), p.IntN(3), tabulate(p.length(), func(i int) int { return first ^ i })}
	})
	g.letters = append(g.letters, batch...)
	p.on(g, "send", func(ctx context.Context, _ *player, c *topology.Comm) (err error) {
		for _, l := range batch {
			if l.from == c.Rank() && err == nil {
				err = topology.Send(ctx, c, l.to, l.tag, l.data)
			}
		}
		return err
	})
}

// receive adds so many receives, each of which must get the oldest letter that it matches.
func (p *program) receive(g *modelGroup, count int) {
	for range count {
		like := g.letters[p.IntN(len(g.letters))]
		tag := []int{like.tag, topology.AnyTag}[p.IntN(2)]
		oldest := slices.IndexFunc(g.letters, func(l modelLetter) bool {
			return l.from == like.from && l.to == like.to && (tag == topology.AnyTag || l.tag == tag)
		})
		want := g.letters[oldest]
		g.letters = slices.Delete(g.letters, oldest, oldest+1)
		p.steps = append(p.steps, step{"recv", g.players[want.to : want.to+1], func(ctx context.Context, me *player) error {
			data, status, err := topology.Recv[[]int](ctx, me.comms[g], want.from, tag)
			return cmp.Or(err, conforms("status and data", []any{status, slices.Equal(data, want.data)},
				[]any{topology.Status{Source: want.from, Tag: want.tag}, true}))
		}})
	}
}

// expect adds a collective call whose result on each rank is known.
func expect[T any](p *program, g *modelGroup, what string, call func(context.Context, *topology.Comm) (T, error), want func(rank int) T) {
	p.on(g, what, func(ctx context.Context, _ *player, c *topology.Comm) error {
		got, err := call(ctx, c)
		return cmp.Or(err, conforms(what, got, want(c.Rank())))
	})
}

func (p *program) collective(g *modelGroup) {
	type comm = *topology.Comm
	n, salt := len(g.players), p.IntN(1000)
	root, words := p.IntN(n), tabulate(n, func(rank int) string { return fmt.Sprint(salt+g.players[rank], ";") })
	concat := collectives.Combine(func(a, b string) string { return a + b })
	switch p.IntN(9) {
	case 0:
		expect(p, g, "broadcast", func(ctx context.Context, c comm) (string, error) {
			return collectives.Broadcast(ctx, c, root, words[c.Rank()])
		}, func(int) string { return words[root] })
	case 1:
		expect(p, g, "allgather", func(ctx context.Context, c comm) ([]string, error) {
			return collectives.AllGather(ctx, c, words[c.Rank()])
		}, func(int) []string { return words })
	case 2:
		expect(p, g, "scatter", func(ctx context.Context, c comm) (string, error) {
			return collectives.Scatter(ctx, c, root, words)
		}, func(rank int) string { return words[rank] })
	case 3:
		expect(p, g, "reduce", func(ctx context.Context, c comm) (string, error) {
			return collectives.Reduce(ctx, c, root, words[c.Rank()], concat)
		}, func(rank int) string { return map[int]string{root: strings.Join(words, "")}[rank] })
	case 4:
		expect(p, g, "scan", func(ctx context.Context, c comm) (string, error) {
			return collectives.Scan(ctx, c, words[c.Rank()], concat)
		}, func(rank int) string { return strings.Join(words[:rank+1], "") })
	case 5:
		expect(p, g, "alltoall", func(ctx context.Context, c comm) ([]string, error) {
			return collectives.AllToAll(ctx, c, tabulate(n, func(to int) string { return words[c.Rank()] + words[to] }))
		}, func(rank int) []string {
			return tabulate(n, func(from int) string { return words[from] + words[rank] })
		})
	case 6:
		expect(p, g, "exchange", func(ctx context.Context, c comm) (map[int]string, error) {
			return collectives.Exchange(ctx, c, map[int]string{(c.Rank() + root) % n: words[c.Rank()]})
		}, func(rank int) map[int]string { from := (rank - root + n) % n; return map[int]string{from: words[from]} })
	case 7:
		counts := tabulate(n, func(int) int { return p.IntN(4) })
		starts := append([]int{0}, counts...)
		for i := range n {
			starts[i+1] += starts[i]
		}
		expect(p, g, "reducescatter", func(ctx context.Context, c comm) ([]int, error) {
			return collectives.ReduceScatter(ctx, c, tabulate(starts[n], func(i int) int { return i + c.Rank() }), counts, collectives.Sum)
		}, func(rank int) []int {
			return tabulate(counts[rank], func(i int) int { return n*(starts[rank]+i) + n*(n-1)/2 })
		})
	default:
		length := 5 * p.length()
		want := tabulate(length, func(i int) int { return n*(salt+i) + n*(n-1)/2 })
		p.on(g, "allreduceslice", func(ctx context.Context, _ *player, c comm) error {
			buf := tabulate(length, func(i int) int { return salt + i + c.Rank() })
			err := collectives.AllReduceSlice(ctx, c, buf, collectives.Sum)
			return errors.Join(err, conforms("the sums are right", slices.Equal(buf, want), true))
		})
	}
}
