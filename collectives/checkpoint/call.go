package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/comm"
)

// A call is one rank's arguments to a method of Store, and its results.
type call struct {
	kind     string
	rank     int
	dir      string
	parts    []Part   // by name
	sources  []source // of each part, in a save
	terms    []term
	problem  error
	previous *background

	found   bool
	started *background
	err     error
}

// A term is what all ranks must agree on about a part.
type term struct {
	Name string
	Text string // such as "a Slice of float64"
	Type uint64
	Sum  uint32 // of a Value that is saved
}

func newCall(kind string, parts []Part) *call {
	c := &call{kind: kind, parts: slices.SortedFunc(slices.Values(parts), func(a, b Part) int { return strings.Compare(a.name, b.name) })}
	for i, p := range c.parts {
		err := p.check()
		if err == nil && i > 0 && p.name == c.parts[i-1].name {
			err = fmt.Errorf("two parts are named %q: give each a name of its own", p.name)
		}
		if err != nil {
			return &call{kind: kind, problem: comm.WithLine(err)}
		}
	}
	return c
}

// takeSources finds the data of each part. Unless spare is nil it copies that, into spare where there is
// room, and returns the copies.
func (c *call) takeSources(block int, spare map[string][]byte) (copies map[string][]byte) {
	if spare != nil {
		copies = map[string][]byte{}
	}
	for _, p := range c.parts {
		s, err := newSource(p, block)
		if err == nil && spare != nil {
			copies[p.name], err = s.detach(spare[p.name])
		}
		if err != nil {
			c.parts, c.problem = nil, comm.WithLine(fmt.Errorf("the part %q: %w", p.name, err))
			break
		}
		c.sources = append(c.sources, s)
	}
	return copies
}

func (c *call) describe() []term {
	terms := make([]term, len(c.parts))
	for i, p := range c.parts {
		if terms[i] = (term{Name: p.name, Text: p.describe(), Type: p.typ.ID}); c.sources != nil {
			terms[i].Sum = c.sources[i].sum
		}
	}
	return terms
}

// A proposal is a node's calls, as the other nodes check them.
type proposal struct {
	Rank    int
	Terms   []term
	Problem error
	Seen    bool // a rank has been given the result of the last Start
}

// agree returns, alike on all nodes, the error of a Start that nobody has seen, or else what is wrong
// with the calls.
func (n *node) agree(ctx context.Context, calls []*call) error {
	first := calls[0]
	own := proposal{Rank: first.rank, Terms: first.terms, Seen: first.previous == nil || first.previous.seen.Load()}
	for _, c := range calls {
		if c.problem != nil {
			own.Problem = fmt.Errorf("rank %d: %w", c.rank, c.problem)
			break
		}
	}
	for _, c := range calls {
		own.Problem = cmp.Or(own.Problem, contrast(first.rank, first.terms, c.rank, c.terms))
	}
	all, err := collectives.AllGather(ctx, n.comm, own)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(all, func(p proposal) bool { return p.Seen }) && first.previous.err != nil {
		return fmt.Errorf("the last Start has failed, and this call has done nothing: %w", errors.Unwrap(first.previous.err))
	}
	for _, p := range all {
		err = cmp.Or(err, p.Problem)
	}
	for _, p := range all {
		err = cmp.Or(err, contrast(all[0].Rank, all[0].Terms, p.Rank, p.Terms))
	}
	return err
}

// contrast words the first difference between two ranks' parts.
func contrast(rankA int, a []term, rankB int, b []term) error {
	if slices.Equal(a, b) {
		return nil
	}
	names := func(terms []term) (all []string) {
		for _, t := range terms {
			all = append(all, t.Name)
		}
		return all
	}
	if !slices.Equal(names(a), names(b)) {
		return fmt.Errorf("%w: rank %d has the parts %q, rank %d has %q", comm.ErrMismatch, rankA, names(a), rankB, names(b))
	}
	for i, t := range a {
		switch other := b[i]; {
		case t.Type == other.Type && t.Text == other.Text && t.Sum != other.Sum:
			return fmt.Errorf("%w: the Value %q differs between %s: save what differs as a Slice", comm.ErrMismatch, t.Name, fault.Ranks([]int{rankA, rankB}))
		case t.Text != other.Text:
			return fmt.Errorf("%w: the part %q is %s on rank %d, and %s on rank %d", comm.ErrMismatch, t.Name, t.Text, rankA, other.Text, rankB)
		case t.Type != other.Type:
			return fmt.Errorf("%w: the part %q is %s on rank %d, and has another type of that name on rank %d", comm.ErrMismatch, t.Name, t.Text, rankA, rankB)
		}
	}
	return nil
}
