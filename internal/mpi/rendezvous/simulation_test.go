package rendezvous

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/testing/testkit"
)

// A world is parties on a node each, and a network that keeps order within each link and drops
// broadcasts at random.
type world struct {
	rng     *rand.Rand
	parties []*party
	queues  map[route][]Message
	routes  []route // those that have had messages, so that the order of choice is seeded
	lossy   bool
}

type route struct {
	from, to  int
	broadcast bool
}

type party struct {
	Side
	acceptor   bool
	need, size int
	started    bool
	dead, left bool
	cut        bool // it has lost a link
}

func newWorld(seed uint64) *world {
	return &world{rng: rand.New(rand.NewPCG(seed, 1)), queues: map[route][]Message{}}
}

// add makes a party of the given ranks of a run. Parties are as old as their numbers say.
func (w *world) add(acceptor bool, need int, run uint64, ranks ...int) *party {
	n := uint64(len(w.parties))
	id := ID{Name: "node", Node: n, Ticket: n}
	group := Group{Ticket: n, Processes: []Process{{Run: run}}, ProcessOf: make([]int, len(ranks)), World: ranks}
	p := &party{Side: NewJoiner(id, int64(n), group), acceptor: acceptor, need: need, size: len(ranks)}
	if acceptor {
		p.Side = NewAcceptor(id, int64(n), group, need)
	}
	w.parties = append(w.parties, p)
	return p
}

func (w *world) collect(from int) {
	for _, m := range w.parties[from].Outbox() {
		for to, p := range w.parties {
			r := route{from, to, m.To == ID{}}
			hears := p.started && p.acceptor == (m.Kind != Invite) && (!w.lossy || w.rng.IntN(4) > 0)
			if r.broadcast && hears || !r.broadcast && m.To.Node == uint64(to) {
				if _, known := w.queues[r]; !known {
					w.routes = append(w.routes, r)
				}
				w.queues[r] = append(w.queues[r], m)
			}
		}
	}
}

func (w *world) act(i int, f func(*party)) {
	if p := w.parties[i]; !p.dead {
		f(p)
		w.collect(i)
	}
}

func (w *world) tick(i int) { w.act(i, func(p *party) { p.started = true; p.Tick() }) }

// deliver passes on one message, if there is any.
func (w *world) deliver() bool {
	busy := slices.DeleteFunc(slices.Clone(w.routes), func(r route) bool { return len(w.queues[r]) == 0 })
	if len(busy) == 0 {
		return false
	}
	r := busy[w.rng.IntN(len(busy))]
	m := w.queues[r][0]
	w.queues[r] = w.queues[r][1:]
	w.act(r.to, func(p *party) { p.Step(m) })
	return true
}

// sever loses the link between two nodes, with what was on it.
func (w *world) sever(a, b int) {
	for _, r := range []route{{from: a, to: b}, {from: b, to: a}} {
		if w.queues[r] != nil {
			w.queues[r] = nil
		}
		w.act(r.from, func(p *party) { p.cut = true; p.Lost(uint64(r.to)) })
	}
}

// settle runs without faults until nothing can change any more.
func (w *world) settle() error {
	w.lossy = false
	for range 2*discoveryRounds + len(w.parties) {
		for i, p := range w.parties {
			w.tick(i)
			for _, id := range p.Contacts() {
				if w.parties[id.Node].dead {
					w.sever(i, int(id.Node))
				}
			}
		}
		for steps := 0; w.deliver(); steps++ {
			if steps > 100_000 {
				return fmt.Errorf("still talking after %d messages", steps)
			}
		}
	}
	return nil
}

func (w *world) admitted(acceptor *party) (joiners []int) {
	if o := acceptor.Outcome(); o.End == Met {
		for _, g := range o.Groups[1:] {
			joiners = append(joiners, int(g.Ticket))
		}
	}
	return joiners
}

func (w *world) check() error {
	acceptorOf, free := map[int]*party{}, 0
	for i, p := range w.parties {
		if !p.acceptor || p.Outcome().End != Met {
			continue
		}
		joiners, ranks := w.admitted(p), 0
		for _, g := range joiners {
			if acceptorOf[g] != nil || p.need > 0 && ranks >= p.need {
				return fmt.Errorf("acceptor %d took joiner %d, which is taken or not needed", i, g)
			}
			acceptorOf[g], ranks = p, ranks+w.parties[g].size
		}
		if ranks < p.need || !slices.IsSorted(joiners) {
			return fmt.Errorf("acceptor %d needs %d ranks, and took %d in joiners %v", i, p.need, ranks, joiners)
		}
	}
	for i, p := range w.parties {
		switch o, acceptor := p.Outcome(), acceptorOf[i]; {
		case p.dead:
		case p.left && o.End == Waiting:
			return fmt.Errorf("party %d cannot leave", i)
		case p.acceptor:
		case o.End == InDoubt && p.cut:
		case o.End == Met && acceptor != nil && fmt.Sprint(o) == fmt.Sprint(acceptor.Outcome()):
		case o.End == Left && p.left && acceptor == nil:
		case o.End == Waiting && acceptor == nil && p.Contacts() == nil:
			free += p.size
		default:
			return fmt.Errorf("joiner %d has %+v, and admitted is %t", i, o, acceptor != nil)
		}
	}
	for i, p := range w.parties {
		if p.acceptor && !p.dead && p.Outcome().End == Waiting && p.need <= free {
			return fmt.Errorf("acceptor %d needs %d ranks, and %d wait in vain", i, p.need, free)
		}
	}
	return nil
}

func TestAcceptorsAndJoinersAgreeUnderFaults(t *testing.T) {
	ends := map[End]int{}
	for seed := range uint64(testkit.Size(150, 1000)) {
		w := newWorld(seed)
		w.lossy = true
		for run := range uint64(2 + w.rng.IntN(7)) {
			w.add(w.rng.IntN(3) == 0, w.rng.IntN(5), run, []int{0, 1, 2}[:1+w.rng.IntN(3)]...)
		}
		for range w.rng.IntN(1500) {
			switch i, event := w.rng.IntN(len(w.parties)), w.rng.IntN(500); {
			case event < 1:
				w.parties[i].dead = true
			case event < 4:
				w.act(i, func(p *party) { p.left = true; p.Leave() })
			case event < 12:
				w.sever(i, w.rng.IntN(len(w.parties)))
			case event < 100:
				w.tick(i)
			default:
				w.deliver()
			}
		}
		err := w.settle()
		if err == nil {
			err = w.check()
		}
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		for _, p := range w.parties {
			ends[p.Outcome().End]++
		}
	}
	for _, end := range []End{Waiting, Met, Left, InDoubt} {
		if ends[end] == 0 {
			t.Errorf("no party came to end %d: %v", end, ends)
		}
	}
}

func TestAAcceptorTakesTheEarliestWholeAndNoRankTwice(t *testing.T) {
	for seed := range uint64(50) {
		w := newWorld(seed)
		w.add(false, 0, 1, 0)
		inAcceptor := w.add(false, 0, 9, 5, 1)
		inEarlier := w.add(false, 0, 1, 0)
		w.add(false, 0, 2, 0, 1, 2)
		late := w.add(false, 0, 3, 0)
		acceptor := w.add(true, 2, 9, 0, 1)
		if err := w.settle(); err != nil {
			t.Fatal(err)
		}
		got := fmt.Sprint(w.admitted(acceptor), inAcceptor.Outcome(), inEarlier.Outcome(), late.Outcome())
		if want := fmt.Sprint([]int{0, 3}, Outcome{End: Refused, Rank: 1}, Outcome{End: Refused}, Outcome{}); got != want {
			t.Fatalf("seed %d: got %s, want %s", seed, got, want)
		}
	}
}
